//! How QUIC is set up for the links of a cluster.

use std::time::Duration;

use quinn::TransportConfig;

use crate::socket::PACKET_BYTES_MAX;

pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(8);
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(25);

/// The QUIC settings of every link.
pub fn transport_config() -> TransportConfig {
    let mut probing = quinn::MtuDiscoveryConfig::default();
    probing.upper_bound(PACKET_BYTES_MAX);
    let mut acks = quinn::AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(8u32.into()).max_ack_delay(Some(Duration::from_millis(10)));
    let mut config = TransportConfig::default();
    config
        .max_idle_timeout(Some(IDLE_TIMEOUT.try_into().expect("it is small")))
        .initial_rtt(Duration::from_millis(20))
        .max_concurrent_bidi_streams(1u32.into())
        .max_concurrent_uni_streams(3u32.into())
        .stream_receive_window((2u32 << 20).into())
        .receive_window((3u32 << 20).into())
        .send_window(4 << 20)
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(Some(probing))
        .ack_frequency_config(Some(acks));
    config
}
