//! Access keys, and what each may do.

use crate::{
    Micros,
    fault::{Code, Fault},
};

/// The id of a key that was created starts with this, and that of a root key never does.
pub const CREATED_PREFIX: &str = "FK";
/// No name holds this, so a prefix that ends with it covers one name alone.
pub const END_OF_NAME: char = '$';

crate::archived! {
    /// A stable number for a kind of right.
    #[derive(Copy, Eq)]
    pub struct Scope(pub u8);

    /// A scope on the queues, topics and tables whose names, followed by [`END_OF_NAME`], start with `prefix`.
    #[derive(Eq)]
    pub struct Right {
        pub scope: Scope,
        pub prefix: String,
    }

    /// A key without its secret.
    pub struct KeyEntry {
        pub id: String,
        pub name: String,
        pub rights: Vec<Right>,
        /// Zero for a key that derives from the cluster's secret.
        pub created_at: Micros,
    }

    /// The client mints the id and the secret, so that no reply ever holds a secret.
    pub struct CreateKey {
        pub id: String,
        pub secret: String,
        pub name: String,
        pub rights: Vec<Right>,
    }

    pub struct RevokeKey {
        pub id: String,
    }

    /// Asks for the connection's own key.
    pub struct GetKey;

    pub struct ListKeys;

    /// Asks for the links that a key made, and that still stand.
    pub struct ListLinks {
        pub key: String,
    }

    /// Something that carries messages from one name to another.
    #[derive(Eq)]
    pub enum Link {
        Subscription { topic: String, queue: String },
        DeadLetter { queue: String, dead_letter: String },
        Watch { table: String, name: String, target: String },
        Schedule { name: String, target: String },
        Webhook { queue: String, url: String },
    }

    pub struct Links {
        pub links: Vec<Link>,
        /// The ids of the keys that the key made, and that those made in turn.
        pub descendants: Vec<String>,
    }

    pub struct Keys {
        pub keys: Vec<KeyEntry>,
    }
}

impl Scope {
    /// Any right on a name meets it.
    pub const SEE: Scope = Scope(0);
    pub const PUSH: Scope = Scope(1);
    pub const POP: Scope = Scope(2);
    /// Includes the others. On the empty prefix, it is also the right to keys, nodes and backups.
    pub const ADMIN: Scope = Scope(3);
}

impl Right {
    pub fn covers(&self, name: &str) -> bool {
        match self.prefix.strip_suffix(END_OF_NAME) {
            Some(exact) => name == exact,
            None => name.starts_with(&self.prefix),
        }
    }
}

impl KeyEntry {
    pub fn allows(&self, scope: Scope, name: &str) -> bool {
        let includes = |right: &Right| scope == Scope::SEE || [scope, Scope::ADMIN].contains(&right.scope);
        self.rights.iter().any(|right| includes(right) && right.covers(name))
    }

    pub fn check(&self, scope: Scope, name: &str) -> Result<(), Fault> {
        if self.allows(scope, name) {
            return Ok(());
        }
        let needed = match scope {
            Scope::PUSH => "the scope push",
            Scope::POP => "the scope pop",
            Scope::ADMIN => "the scope admin",
            _ => "any scope",
        };
        let place = if name.is_empty() { "every name".to_owned() } else { format!("`{name:.128}`") };
        Err(Fault::new(Code::FORBIDDEN, format!("the access key `{}` lacks {needed} on {place}", self.name)))
    }
}
