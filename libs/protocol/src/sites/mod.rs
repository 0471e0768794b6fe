//! What passes between an *origin*, its gateway and the *sites* that run work for it.
//!
//! A site is a whole cluster, at which the gateway is an ordinary user. Every connection is made by the
//! gateway, so a site can ask nothing of the origin, and all that it says is checked.
//!
//! These requests are not part of the public API. They travel [packed](Packed), with the version of
//! the protocol.

mod exchange;
mod part;
mod renewal;
mod results;

pub use self::exchange::{Exchange, GetLogins, Login, Packed};
pub use self::part::{
    Consignment, PartId, PartOf, Reach, Shipment, SiteTag, SubmitPart, TakeParts, Work,
};
pub use self::renewal::{Link, News, Offer, Recall, Renewal, Running, SiteReport, Stamp};
pub use self::results::{
    AppendLog, CollectPart, Delivery, PartEnd, PartPage, Refusal, brought_home, log_attempt,
};
