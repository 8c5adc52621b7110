//! Which created key made which keys and links, so that a revocation leaves nothing behind unseen.

use fabriq_protocol::{access::Link, archived, records, ring};

use crate::store::{ResidentTable, Space, keys::TableId};

/// Rows of what is gone are dropped once there are this many rows, and then whenever their number has doubled.
const TIDY_ROWS_MIN: usize = 256;

records! { 156 => Authorship }

archived! {
    #[derive(Eq)]
    pub enum Work {
        /// With its id.
        Key(String),
        Link(Link),
    }

    pub struct Authorship {
        /// The id of a key.
        author: String,
        work: Work,
    }
}

impl Work {
    /// The same for two works of which one replaces the other.
    fn row(&self) -> [u64; 2] {
        let (kind, first, second) = match self {
            Self::Key(id) => (0, id, ""),
            Self::Link(Link::Subscription { topic, queue }) => (1, topic, queue.as_str()),
            Self::Link(Link::DeadLetter { queue, .. }) => (2, queue, ""),
            Self::Link(Link::Watch { table, name, .. }) => (3, table, name.as_str()),
            Self::Link(Link::Schedule { name, .. }) => (4, name, ""),
            Self::Link(Link::Webhook { queue, .. }) => (5, queue, ""),
        };
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(second.as_bytes(), ring::hash(first.as_bytes()) ^ kind);
        [(hash >> 64) as u64, hash as u64]
    }
}

/// A row may outlive its work, so whoever reads one checks that the work still stands.
pub(super) struct Authors {
    rows: ResidentTable<2, Authorship>,
    tidy_at: usize,
}

impl Authors {
    pub async fn open(space: &Space) -> Self {
        Self { rows: ResidentTable::open(space, TableId::Authors, &[]).await, tidy_at: TIDY_ROWS_MIN }
    }

    /// Notes who made something. `None` is a root key, which is never revoked.
    pub fn record(&mut self, author: Option<&str>, work: Work) {
        match author {
            Some(author) => self.rows.insert(work.row(), Authorship { author: author.to_owned(), work }),
            None => drop(self.rows.remove(work.row())),
        }
    }

    pub fn works_of<'a>(&'a self, author: &'a str) -> impl Iterator<Item = &'a Work> {
        self.rows.rows().values().filter(move |row| row.author == author).map(|row| &row.work)
    }

    /// The ids of the keys that a key made, and of theirs.
    pub fn descendants(&self, ancestor: &str) -> Vec<String> {
        let mut descendants = Vec::new();
        let mut makers = vec![ancestor];
        while let Some(maker) = makers.pop() {
            for work in self.works_of(maker) {
                if let Work::Key(id) = work
                    && id != ancestor
                {
                    makers.push(id);
                    descendants.push(id.clone());
                }
            }
        }
        descendants
    }

    /// Gives a key the links of its descendants, and returns their ids.
    pub fn absorb_descendants(&mut self, ancestor: &str) -> Vec<String> {
        let descendants = self.descendants(ancestor);
        let makers = descendants.iter().map(String::as_str).chain([ancestor]);
        for work in makers.flat_map(|maker| self.works_of(maker)).cloned().collect::<Vec<_>>() {
            self.record(matches!(work, Work::Link(_)).then_some(ancestor), work);
        }
        descendants
    }

    /// The works to be [recorded](Self::record) as nobody's, when it is time to look for those that are gone.
    pub fn fallen(&self, stands: impl Fn(&Work) -> bool) -> Option<Vec<Work>> {
        let works = self.rows.rows().values().map(|row| &row.work);
        (works.len() >= self.tidy_at).then(|| works.filter(|work| !stands(work)).cloned().collect())
    }

    pub fn forget(&mut self, fallen: Vec<Work>) {
        fallen.into_iter().for_each(|work| self.record(None, work));
        self.tidy_at = TIDY_ROWS_MIN.max(2 * self.rows.rows().len());
    }

    pub fn checkpoint(&mut self) {
        self.rows.checkpoint();
    }
}
