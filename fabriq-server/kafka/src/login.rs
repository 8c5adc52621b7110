//! A connection until it has shown its key. It may only ask for the versions, and go through SASL.

use std::sync::Arc;

use bytes::Bytes;
use fabriq_broker::{Broker, Key};
use fabriq_support::tls::Arrival;
use tokio::io::AsyncReadExt;

use crate::{
    connection::{read_frame, write_frame},
    error::{Error, Refusal},
    requests::{API_VERSIONS, Header, SASL_AUTHENTICATE, SASL_HANDSHAKE, api_versions},
    sasl::{Exchange, MECHANISMS},
    wire::{Each, Reader, Since, Writer},
};

const REQUEST_BYTES_MAX: u32 = 16 << 10;
const REQUESTS_BEFORE_SASL_MAX: usize = 4;
/// The session lasts as long as the connection and the key.
const NO_LIFETIME: i64 = 0;
const IN_THE_CLEAR: &str = "this connection comes from another machine and is not encrypted; use SASL_SSL, and give the nodes \
                            --http-cert and --http-key";

struct Login<'a>(&'a mut Arrival);

pub async fn log_in(broker: &Broker, arrival: &mut Arrival) -> Option<Arc<Key>> {
    let mut login = Login(arrival);
    let (mut exchange, is_bare) = login.shake_hands().await?;
    loop {
        let (token, out) = if is_bare { (login.frame().await?, None) } else { login.token().await? };
        let keys = broker.keys()?;
        let mut unknown = None;
        let secret_of = |id: &str| {
            unknown = keys.get(id).is_none().then(|| id.to_owned());
            keys.get(id).map(|key| key.secret.clone())
        };
        let step = if login.0.is_in_the_clear { Err(IN_THE_CLEAR) } else { exchange.step(&token, secret_of) };
        // Clients take a refusal as final, and this node's catalog may be behind. On a closed connection they try again.
        if let Some(id) = unknown {
            let latest = broker.session(keys.root()).admin().list_keys().await.ok()?;
            latest.iter().all(|key| key.id != id).then_some(())?;
        }
        let step = step.map_err(|why| Error::SaslAuthenticationFailed.because(why));
        let challenge = Bytes::from(step.as_ref().map(|step| step.challenge.clone()).unwrap_or_default());
        match out {
            Some(mut out) => {
                out.put((Refusal::of(&step), challenge, Since(1, NO_LIFETIME)));
                login.answer(out).await?;
            }
            None if step.is_ok() => {
                let mut out = Writer::new(0, false);
                out.put(challenge);
                write_frame(&mut login.0.stream, &out.into_chunks()).await?;
            }
            None => {}
        }
        if let Some(id) = step.ok()?.key {
            return keys.get(&id).cloned();
        }
    }
}

impl Login<'_> {
    async fn frame(&mut self) -> Option<Bytes> {
        let length = self.0.stream.read_u32().await.ok().filter(|length| *length <= REQUEST_BYTES_MAX)?;
        read_frame(&mut self.0.stream, length as usize).await
    }

    async fn request(&mut self) -> Option<(Header, Reader)> {
        Header::read(self.frame().await?).ok()
    }

    async fn answer(&mut self, mut out: Writer) -> Option<()> {
        out.no_tags();
        write_frame(&mut self.0.stream, &out.into_frame()).await
    }

    /// Also says whether the tokens will come as bare frames.
    async fn shake_hands(&mut self) -> Option<(Exchange, bool)> {
        for _ in 0..REQUESTS_BEFORE_SASL_MAX {
            let (header, mut body) = self.request().await?;
            let mut out = header.begin_answer();
            if header.api.key == API_VERSIONS {
                api_versions::write(&header, &mut out);
                self.answer(out).await?;
                continue;
            }
            if header.api.key != SASL_HANDSHAKE {
                tracing::debug!("a Kafka client at {} did not begin with SASL", self.0.peer);
                return None;
            }
            let exchange = Exchange::begin(&body.get::<String>().ok()?).ok_or(Error::UnsupportedSaslMechanism);
            out.put((Error::of(&exchange), Each(MECHANISMS)));
            self.answer(out).await?;
            return Some((exchange.ok()?, header.version == 0));
        }
        None
    }

    async fn token(&mut self) -> Option<(Bytes, Option<Writer>)> {
        let (header, mut body) = self.request().await.filter(|(header, _)| header.api.key == SASL_AUTHENTICATE)?;
        Some((body.get().ok()?, Some(header.begin_answer())))
    }
}
