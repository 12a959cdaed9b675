//! Chooses the sizes of a client's socket buffers.

use std::io;
use std::net::IpAddr;

use rustix::net::sockopt;
use tokio::net::TcpStream;

use crate::config::Settings;

/// With no distance to cover, a larger buffer only pushes what waits in it out of the cores' caches.
const LOOPBACK_SEND_BYTES: usize = 100 << 10;

pub(super) fn size(tcp: &TcpStream, client: IpAddr, settings: &Settings) -> io::Result<()> {
    if let Some(bytes) = send_bytes(settings.socket_send_buffer_bytes, client) {
        sockopt::set_socket_send_buffer_size(tcp, bytes)?;
    }
    if let Ok(bytes) = usize::try_from(settings.socket_receive_buffer_bytes) {
        sockopt::set_socket_recv_buffer_size(tcp, bytes)?;
    }
    Ok(())
}

/// `None` leaves the size to the system, which fits it to the round trip.
fn send_bytes(setting: Option<i32>, client: IpAddr) -> Option<usize> {
    match setting {
        Some(bytes) => usize::try_from(bytes).ok(),
        None => client.to_canonical().is_loopback().then_some(LOOPBACK_SEND_BYTES),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::config::Config;

    #[test]
    fn only_a_client_on_loopback_gets_a_fixed_send_buffer_unasked() {
        let for_client = |setting, client: &str| send_bytes(setting, client.parse().unwrap());
        assert_eq!(for_client(None, "127.0.0.1"), Some(LOOPBACK_SEND_BYTES));
        assert_eq!(for_client(None, "::ffff:127.0.0.1"), Some(LOOPBACK_SEND_BYTES));
        assert_eq!(for_client(None, "192.0.2.1"), None);
        assert_eq!(for_client(Some(-1), "127.0.0.1"), None);
        assert_eq!(for_client(Some(4096), "192.0.2.1"), Some(4096));
    }

    #[tokio::test]
    async fn an_accepted_socket_gets_the_sizes_that_are_set() {
        let config = Config::default().set("socket.send.buffer.bytes", 5000).set("socket.receive.buffer.bytes", 12_000);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (tcp, client) = listener.accept().await.unwrap();
        size(&tcp, client.ip(), &config.resolve().unwrap()).unwrap();

        // Linux doubles what it is given. Its own sizes are larger still.
        let send = sockopt::socket_send_buffer_size(&tcp).unwrap();
        let receive = sockopt::socket_recv_buffer_size(&tcp).unwrap();
        assert!([5000, 10_000].contains(&send) && [12_000, 24_000].contains(&receive), "{send} and {receive}");
    }
}
