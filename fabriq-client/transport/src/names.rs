//! Looks up the addresses of nodes. A name server that is slow or away must not keep a node out of reach, so a lookup
//! outlives the dial that began it, and a name's last address serves until there is a newer one.

use std::{
    collections::BTreeMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::{Arc, Mutex},
    time::Duration,
};

use fabriq_calls::{Promise, lock};
use tokio::time::timeout;

/// How long a name that has an address waits for a newer one.
const FRESH_WITHIN: Duration = Duration::from_millis(100);

/// For the whole process, so that a client which is made anew for each try gets somewhere too.
static NAMES: Mutex<BTreeMap<String, Name>> = Mutex::new(BTreeMap::new());

type Lookup = Promise<Result<SocketAddr, String>>;

#[derive(Default)]
struct Name {
    last: Option<SocketAddr>,
    under_way: Option<Arc<Lookup>>,
}

/// The socket address of `host:port`: an IPv4 one, where there is a choice.
pub async fn resolve(address: &str) -> io::Result<SocketAddr> {
    if let Ok(literal) = address.parse() {
        return Ok(literal);
    }
    let (last, lookup) = begin(address)?;
    let Some(last) = last else { return lookup.wait().await.clone().map_err(io::Error::other) };
    match timeout(FRESH_WITHIN, lookup.wait()).await {
        Ok(Ok(fresh)) => Ok(*fresh),
        _ => Ok(last),
    }
}

/// The name's last address, and the lookup that is now under way.
fn begin(address: &str) -> io::Result<(Option<SocketAddr>, Arc<Lookup>)> {
    let mut names = lock(&NAMES);
    let name = names.entry(address.to_owned()).or_default();
    if let Some(lookup) = &name.under_way {
        return Ok((name.last, lookup.clone()));
    }
    let lookup = Promise::new();
    let address = address.to_owned();
    let answer = lookup.clone();
    std::thread::Builder::new().name("lookup".to_owned()).spawn(move || look_up(address, &answer))?;
    name.under_way = Some(lookup.clone());
    Ok((name.last, lookup))
}

fn look_up(address: String, answer: &Lookup) {
    let found = address.to_socket_addrs().map_err(|error| error.to_string());
    let found = found.and_then(|all| all.min_by_key(SocketAddr::is_ipv6).ok_or("the name has no address".to_owned()));
    let mut names = lock(&NAMES);
    let name = names.entry(address).or_default();
    name.last = found.as_ref().ok().copied().or(name.last);
    name.under_way = None;
    answer.fulfil(found);
}
