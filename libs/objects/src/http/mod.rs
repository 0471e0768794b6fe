//! Objects between hosts: HTTP over TLS, with a ticket for each request.
//!
//! | Request | Ticket | Meaning |
//! |---|---|---|
//! | `GET /OBJECT` | To read it | Sends the object, from the offset in any `Range` header. |
//! | `POST /OBJECT` | To read it | Has the node check its copy, and drop that if it is damaged. |
//! | `POST /` | To write | Offers the objects in the body, one on each line. The reply lists those that the node lacks. |
//! | `PUT /OBJECT` | To write | Gives the node the object. |

mod body;
mod dialler;
mod server;

use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

pub use self::body::Source;
pub use self::dialler::{Dialler, PeerError};
pub use self::server::{Holder, Identity, serve};

/// The name in every node's certificate. It is the certificate itself that is trusted, not the name.
pub const SERVER_NAME: &str = "dunlin";
const TICKET: &str = "dunlin-ticket";
/// A transfer that moves nothing for this long has failed.
const STALL: Duration = Duration::from_secs(10);

/// TLS asks its socket for 4 KiB at a time, which without a buffer would be a system call each.
fn buffered(socket: TcpStream) -> BufReader<TcpStream> {
    BufReader::with_capacity(128 << 10, socket)
}

/// The ciphers for any connection that carries objects.
#[expect(deprecated, reason = "ring is what the connections to NATS use, so it is built anyway")]
pub fn cryptography() -> CryptoProvider {
    let mut provider = ring::default_provider();
    // AES-128 is the fastest of TLS 1.3's ciphers on a processor that has instructions for it.
    provider.cipher_suites.insert(0, ring::cipher_suite::TLS13_AES_128_GCM_SHA256);
    provider
}
