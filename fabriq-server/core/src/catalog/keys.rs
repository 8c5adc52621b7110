//! Changes to the access keys.

use fabriq_protocol::{
    access::{CREATED_PREFIX, CreateKey, KeyEntry, Scope},
    archived,
    fault::{Code, Fault},
    limits::{self, check_size},
};

use super::Roster;

/// Names a key within the cluster. Never reused.
pub(crate) type Serial = u32;

/// Of the keys that derive from the cluster's secret, and so are in no catalog.
pub(crate) const NODE_SERIAL: Serial = 0;
pub(crate) const ROOT_SERIAL: Serial = 1;

/// A serial has to fit in the top of a producer session's id.
pub(crate) const SERIAL_BITS: u32 = 20;

archived! {
    pub struct Key {
        pub serial: Serial,
        pub secret: String,
        pub entry: KeyEntry,
    }
}

impl Roster {
    pub(super) fn create_key(&mut self, CreateKey { id, secret, name, rights }: CreateKey) -> Result<(), Fault> {
        let is_token =
            |text: &str| (16..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !(id.starts_with(CREATED_PREFIX) && is_token(&id) && is_token(&secret)) {
            return Err(Fault::invalid("the key's id or secret is malformed"));
        }
        limits::check_name(&name)?;
        check_size("the key", rights.len(), limits::RIGHTS_MAX, "rights")?;
        if rights.is_empty()
            || rights.iter().any(|right| ![Scope::PUSH, Scope::POP, Scope::ADMIN].contains(&right.scope))
        {
            return Err(Fault::invalid("a key needs one or more rights, each to push, pop or admin"));
        }
        for prefix in rights.iter().map(|right| &right.prefix).filter(|prefix| !prefix.is_empty()) {
            let advice =
                |fault: Fault| Fault::invalid(format!("a prefix is the start of a name, with no `*`; {fault}"));
            limits::check_name(prefix).map_err(advice)?;
        }
        if self.keys.iter().any(|key| key.entry.id == id) {
            return Err(Fault::new(Code::CONFLICT, "a key with this id exists"));
        }
        let serial = self.last_key.max(ROOT_SERIAL) + 1;
        check_size("the number of keys", self.keys.len() + 1, limits::KEYS_MAX, "keys")?;
        check_size("the number of keys ever made", serial as usize, (1 << SERIAL_BITS) - 1, "keys")?;
        self.last_key = serial;
        self.keys.push(Key { serial, secret, entry: KeyEntry { id, name, rights, created_at: self.now } });
        Ok(())
    }

    pub(super) fn revoke_key(&mut self, id: &str) -> Result<(), Fault> {
        let Some(at) = self.keys.iter().position(|key| key.entry.id == id) else {
            let detail =
                format!("no key with the id {id:.64?} was created; a root key goes when the secret is rotated");
            return Err(Fault::new(Code::NOT_FOUND, detail));
        };
        self.keys.remove(at);
        Ok(())
    }
}
