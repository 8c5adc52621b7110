//! The connection string: `fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT`.

use fabriq_calls::Failure;
use fabriq_protocol::{fault::Code, request::Hello};

pub(crate) struct Url {
    pub hello: Hello,
    pub addresses: Vec<String>,
    pub fingerprint: [u8; 32],
}

impl Url {
    /// Errors never repeat the URL, since it holds a secret.
    pub fn parse(url: &str) -> Result<Self, Failure> {
        let invalid = |problem: &str| {
            let form = "fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT";
            Failure::new(Code::INVALID, format!("the URL {problem}; its form is {form}"))
        };
        let rest = url.trim().strip_prefix("fabriq://").ok_or_else(|| invalid("does not start with fabriq://"))?;
        let (credentials, rest) = rest.rsplit_once('@').ok_or_else(|| invalid("has no access key"))?;
        let (key, secret) = credentials.split_once(':').ok_or_else(|| invalid("has no secret"))?;
        let (hosts, query) = rest.split_once('?').unwrap_or((rest, ""));
        let addresses: Vec<String> =
            hosts.trim_end_matches('/').split(',').map(|host| host.trim().to_owned()).collect();
        let has_port = |address: &String| {
            address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
        };
        if !addresses.iter().all(has_port) {
            return Err(invalid("has an address that is not host:port"));
        }
        let ca = query
            .split('&')
            .find_map(|pair| pair.strip_prefix("ca="))
            .ok_or_else(|| invalid("has no ca fingerprint"))?;
        let mut fingerprint = [0; 32];
        hex::decode_to_slice(ca, &mut fingerprint)
            .map_err(|_| invalid("has a ca that is not 64 hexadecimal digits"))?;
        Ok(Self { hello: Hello { key: key.to_owned(), secret: secret.to_owned() }, addresses, fingerprint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_good_url_gives_its_parts() {
        let url = Url::parse(&format!(" fabriq://K:s3@a.example:1,[::1]:7400/?x=1&ca={}\n", "Ab".repeat(32))).unwrap();
        assert_eq!((url.hello.key.as_str(), url.hello.secret.as_str()), ("K", "s3"));
        assert_eq!(url.addresses, ["a.example:1", "[::1]:7400"]);
        assert_eq!(url.fingerprint, [0xab; 32]);
    }

    #[test]
    fn a_bad_url_names_its_fault_and_hides_its_secret() {
        for (url, fault) in [
            ("http://K:hunter2@h:1", "start with"),
            ("fabriq://h:1", "no access key"),
            ("fabriq://hunter2@h:1", "no secret"),
            ("fabriq://K:hunter2@h?ca=00", "host:port"),
            ("fabriq://K:hunter2@h:1,?ca=00", "host:port"),
            ("fabriq://K:hunter2@h:1", "no ca"),
            ("fabriq://K:hunter2@h:1?ca=00", "64 hexadecimal"),
        ] {
            let error = Url::parse(url).err().unwrap().to_string();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
