//! The keys that derive from a cluster's secret, and the seal on created keys in a backup. The labels here can never
//! change.

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};

/// The id of the access key with which a node asks to join.
pub const NODE_KEY: &str = "node";
/// No secret of a key starts with this.
const SEALED_PREFIX: &str = "sealed:";

/// A key that derives from the cluster's secret, and may do everything.
#[derive(Debug, Clone)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
}

pub(crate) fn derive(secret: &str, label: &str) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), label.as_bytes());
    tag.as_ref().try_into().expect("a tag has 32 bytes")
}

impl AccessKey {
    fn derive(&self, label: &str) -> [u8; 32] {
        derive(&self.secret, label)
    }

    /// The root key of one lineage, so that a cluster which is founded anew with the same secret refuses the old URL.
    pub(crate) fn of_lineage(&self, lineage: u64) -> Self {
        Self {
            id: format!("FQ{}", hex::encode_upper(&self.derive(&format!("root key id {lineage}"))[..9])),
            secret: hex::encode(&self.derive(&format!("root key secret {lineage}"))[..20]),
        }
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.derive("seal")).expect("a tag has 32 bytes"))
    }

    /// A created key's secret, in a form that only this key opens. The nonce follows from the text, so it repeats only
    /// where the text does.
    pub(crate) fn seal(&self, id: &str, secret: &str) -> String {
        let nonce: [u8; NONCE_LEN] =
            *self.derive(&format!("nonce {id} {secret}")).first_chunk().expect("a tag has 32 bytes");
        let mut sealed = secret.as_bytes().to_vec();
        self.cipher()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(id), &mut sealed)
            .expect("a secret is short");
        format!("{SEALED_PREFIX}{}{}", hex::encode(nonce), hex::encode(sealed))
    }

    fn open(&self, id: &str, sealed: &str) -> Option<String> {
        let mut bytes = hex::decode(sealed).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut()?;
        let secret = self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(id), text).ok()?;
        String::from_utf8(secret.to_vec()).ok()
    }
}

/// A secret as it was before it was sealed, if one of these keys did that. One that is not sealed is itself.
pub(crate) fn unseal(node_keys: &[AccessKey], id: &str, secret: &str) -> Option<String> {
    match secret.strip_prefix(SEALED_PREFIX) {
        Some(sealed) => node_keys.iter().find_map(|key| key.open(id, sealed)),
        None => Some(secret.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(secret: &str) -> AccessKey {
        AccessKey { id: NODE_KEY.to_owned(), secret: secret.to_owned() }
    }

    #[test]
    fn a_sealed_secret_keeps_its_bytes_and_opens_only_with_its_key_and_id() {
        let sealed = key("one").seal("FK1", "hunter2");
        assert_eq!(sealed, "sealed:2b8df484a90faec441979c2eb314d2930e84fac8f5907ea4b90a51b4181c555ee5338a");
        assert_eq!(unseal(&[key("two"), key("one")], "FK1", &sealed).as_deref(), Some("hunter2"));
        assert_eq!(unseal(&[key("two")], "FK1", &sealed), None);
        assert_eq!(unseal(&[key("one")], "FK2", &sealed), None);
    }

    #[test]
    fn a_lineage_always_gives_the_same_root_key_and_no_other_does() {
        let root = key("one").of_lineage(7);
        assert_eq!((&*root.id, &*root.secret), ("FQ136AE2698E96D830CC", "5d7da2e29292a7f7fbcbad15000f15ad2b177021"));
        assert_ne!(key("one").of_lineage(8).secret, root.secret);
    }
}
