//! What replies are made from.

use dunlin_protocol::Time;

use super::activity::RecentActivity;
use crate::dispatch::Dispatcher;
use crate::fleet::Fleet;
use crate::journal::{Journal, Quotas};
use crate::ledger::Ledger;
use crate::objects::Directory;
use crate::rollout::Rollout;
use crate::scaling::Scaler;
use crate::sites::SitesView;

/// The whole controller at one moment. No answer costs more than the page that it fills.
pub(crate) struct View<'a, C> {
    pub ledger: &'a Ledger,
    pub journal: &'a Journal<C>,
    pub quotas: &'a Quotas,
    pub fleet: &'a Fleet,
    pub dispatcher: &'a Dispatcher,
    pub directory: &'a Directory,
    pub rollout: &'a Rollout,
    pub scaler: &'a Scaler,
    pub sites: SitesView<'a>,
    pub activity: &'a RecentActivity,
    pub now: Time,
}
