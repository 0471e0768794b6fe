//! The gateway's logic: it carries parts from an origin to its sites, and their results back.
//!
//! It decides nothing and stores nothing, so it can be restarted at any moment, and two may run at once. It
//! does no I/O and reads no clock either. A [`Host`] does that for it: the service in a live cluster, and
//! the simulator in virtual time.
//!
//! | Module | Job |
//! |---|---|
//! | `relay` | All that is done for one site |
//! | `carrier` | One part, from its shipment to its last result |
//! | `inputs` | Giving a part the files and values of other tasks |
//! | `logs` | Copying what tasks write |
//! | `ferry`, `meter` | Moving objects over a link, and measuring the link |

mod carrier;
mod ferry;
mod host;
mod inputs;
mod logs;
mod meter;
mod relay;

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::sites::{GetLogins, Packed};
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;

pub use crate::host::{Cluster, Host};
use crate::host::{drive, patiently, while_running};

const LOGINS_PERIOD: Duration = Duration::from_millis(500);

/// Serves every site that the origin has, for ever.
pub async fn run(host: &impl Host) {
    let mut relays = FuturesUnordered::new();
    let mut handles = BTreeMap::new();
    let mut pause = Duration::ZERO;
    loop {
        let asking = async {
            host.sleep(pause).await;
            patiently(host, async || host.origin().ask(&GetLogins).await).await
        };
        let Packed(logins) = while_running(drive(&mut relays), asking).await;
        for (_, (_, handle)) in handles.extract_if(.., |_, (login, _)| !logins.contains(login)) {
            AbortHandle::abort(&handle);
        }
        for login in logins {
            handles.entry(login.site).or_insert_with(|| {
                let (relay, handle) = abortable(relay::serve(host, login.clone()));
                relays.push(relay);
                (login, handle)
            });
        }
        pause = LOGINS_PERIOD;
    }
}
