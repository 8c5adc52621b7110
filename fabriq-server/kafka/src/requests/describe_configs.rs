//! DescribeConfigs: the settings of topics. A node has none under Kafka's names.

use fabriq_protocol::access::Scope;

use super::Request;
use crate::{
    call::{Call, Client, gather},
    configs::{BROKER, Config, Keeping, TOPIC},
    error::{Error, Refusal},
    wire::{NO_ELEMENTS, NO_TEXT, NO_THROTTLE, Parsed, Reader, Since, Writer},
};

const UNKNOWN_TYPE: i8 = 0;

/// Each by its kind and name, with the settings that are wanted, or none for all.
pub struct DescribeConfigs(Vec<(i8, String, Vec<String>)>);

impl Request for DescribeConfigs {
    fn read(from: &mut Reader) -> Parsed<Self> {
        from.structs(Reader::get).map(Self)
    }

    async fn answer(self, call: &mut Call, out: &mut Writer) {
        let described = gather(self.0.iter().map(|(kind, name, _)| describe(*kind, name, &call.client))).await;
        out.put(NO_THROTTLE);
        out.structs(self.0.iter().zip(described), |out, ((kind, name, wanted), configs)| {
            out.put((Refusal::of(&configs), *kind, &**name));
            let mut configs = configs.unwrap_or_default();
            configs.retain(|config| wanted.is_empty() || wanted.iter().any(|name| name == config.name));
            out.structs(&configs, |out, config| out.put((config, NO_ELEMENTS, Since(3, (UNKNOWN_TYPE, NO_TEXT)))));
        });
    }
}

async fn describe(kind: i8, name: &str, client: &Client) -> Result<Vec<Config>, Refusal> {
    match kind {
        TOPIC => {
            Ok(Keeping::of(&client.latest_topic(name, Scope::SEE).await?)
                .configs(client.door.broker.metadata().copies()))
        }
        BROKER => Ok(Vec::new()),
        _ => Err(Error::InvalidRequest.because("only topics have settings")),
    }
}
