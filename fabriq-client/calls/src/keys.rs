//! Making, listing and revoking access keys.

use fabriq_protocol::{
    CATALOG,
    access::{CREATED_PREFIX, CreateKey, KeyEntry, Keys, Link, Links, ListKeys, ListLinks, RevokeKey, Right},
    fault::Code,
};

use crate::{Caller, Failure, Leaders, random};

/// What comes of revoking a key.
pub struct Revocation {
    /// The keys that went with it.
    pub keys: Vec<KeyEntry>,
    /// What any of them made, and still stands.
    pub links: Vec<Link>,
}

impl<L: Leaders> Caller<L> {
    /// Returns the new key's id and secret.
    pub async fn create_key(&self, name: &str, rights: Vec<Right>) -> Result<(String, String), Failure> {
        let id = format!("{CREATED_PREFIX}{}", hex::encode_upper(random::<9>()?));
        let secret = hex::encode(random::<20>()?);
        self.change(CreateKey { id: id.clone(), secret: secret.clone(), name: name.to_owned(), rights }).await?;
        Ok((id, secret))
    }

    pub async fn list_keys(&self) -> Result<Vec<KeyEntry>, Failure> {
        Ok(self.read::<Keys>(CATALOG, ListKeys.into()).await?.keys)
    }

    /// The keys and the links that a key has made.
    pub async fn made_by(&self, key: &str) -> Result<Links, Failure> {
        self.read(CATALOG, ListLinks { key: key.to_owned() }.into()).await
    }

    /// Revokes a key, and says what came of it. `own` is the key that this caller uses.
    pub async fn revoke_key(&self, id: &str, own: &str) -> Result<Revocation, Failure> {
        let revoke = RevokeKey { id: id.to_owned() };
        let mut keys = self.list_keys().await?;
        let Links { descendants, mut links } = self.made_by(id).await?;
        if own != id && descendants.iter().all(|descendant| descendant != own) {
            self.change(revoke).await?;
            let left = self.list_keys().await?;
            keys.retain(|key| key.id != id && left.iter().all(|other| other.id != key.id));
            return Ok(Revocation { keys, links: self.made_by(id).await?.links });
        }
        // The caller's own key goes too, so it can ask nothing afterwards, and its refusal is the sign of success.
        for descendant in &descendants {
            links.extend(self.made_by(descendant).await?.links);
        }
        keys.retain(|key| descendants.contains(&key.id));
        match self.change(revoke).await {
            Err(failure) if !failure.is(Code::DENIED) => Err(failure),
            _ => Ok(Revocation { keys, links }),
        }
    }
}
