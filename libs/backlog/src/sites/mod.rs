//! Federation: running a job's tasks at other sites, and running other clusters' tasks here.
//!
//! The origin only decides. A gateway takes its parts to the sites, and brings their results back. A part
//! is given to the gateway only once it is stored, so a successor knows of every task that may be out.
//!
//! | Module | Job |
//! |---|---|
//! | `roster`, `site`, `parts`, `outputs` | What is known of each site, of the tasks there, and of the files that they left |
//! | `speeds` | Learning how long each kind of task takes at each site |
//! | `offer`, `timeline` | What a cluster has room for, and when |
//! | `lot`, `market` | Working out each site's bid for some tasks |
//! | `plan`, `budget`, `outlook` | Choosing among the bids, within a deadline and a budget |
//! | `broker`, `review`, `cadence`, `headroom`, `baselines` | Forwarding tasks, and asking for them back |
//! | `settlement` | Taking in a site's results |
//! | `desk` | Replying to the gateway |
//! | `view` | What users are told |
//! | `origin` | The routing of each event to the parts above |
//! | `guests` | The other side: the leases of the origins that have parts here |

mod baselines;
mod broker;
mod budget;
mod cadence;
mod desk;
mod guests;
mod headroom;
mod lot;
mod market;
mod offer;
mod origin;
mod outlook;
mod outputs;
mod parts;
mod plan;
mod review;
mod roster;
mod settlement;
mod site;
mod speeds;
mod timeline;
mod view;

use dunlin_protocol::Time;
use dunlin_protocol::sites::{Consignment, Login, News, Renewal};
use serde::Serialize;

pub(crate) use self::guests::Guests;
use self::offer::Capacity;
pub(crate) use self::origin::{Answered, Origin};
pub(crate) use self::view::SitesView;
use crate::dispatch::Dispatcher;
use crate::fleet::Fleet;
use crate::journal::Journal;
use crate::ledger::Ledger;
use crate::objects::Directory;
use crate::outbox::Outbox;
use crate::scaling::Scaler;

/// The rest of the controller, as the federation works on it.
pub(crate) struct Core<'a, C> {
    pub ledger: &'a Ledger,
    pub journal: &'a mut Journal<C>,
    pub dispatcher: &'a mut Dispatcher,
    pub outbox: &'a mut Outbox,
    pub fleet: &'a Fleet,
    pub directory: &'a Directory,
    pub scaler: &'a Scaler,
    pub now: Time,
}

/// A reply to a gateway, which is to be sent [packed](dunlin_protocol::sites::Packed).
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum SiteReply {
    Logins(Vec<Login>),
    Renewal(Renewal),
    Consignment(Consignment),
    News(News),
}

impl<C> Core<'_, C> {
    fn capacity(&self) -> Capacity<'_> {
        Capacity {
            dispatcher: self.dispatcher,
            fleet: self.fleet,
            scaler: self.scaler,
            now: self.now,
        }
    }
}
