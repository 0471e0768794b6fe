//! Ties each request of a gateway to its subject and to the type of its reply.

use bytes::Bytes;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::*;
use crate::api::{Binary, Done, Encoding, GetOutput, GetProducts, KeepObjects, Request, Submitted};
use crate::{subjects, wire};

/// A request that a gateway makes, of its origin or of a site.
pub trait Exchange {
    const SUBJECT: &str;
    type Reply: DeserializeOwned;

    fn encode(&self) -> Bytes;
}

/// A value in the encoding of [`wire::PROTOCOL`], inside a request or a reply of the API.
#[derive(Clone, Debug, PartialEq)]
pub struct Packed<T>(pub T);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapping {
    packed: Binary,
}

/// Asks the origin which sites it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLogins;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub site: SiteTag,
    pub name: String,
    /// The text of a user's `client.toml`.
    pub settings: String,
}

macro_rules! exchanges {
    (public: $($public:ty),*; $($subject:ident: $request:ty => $reply:ty,)*) => {
        $(impl Exchange for $public {
            const SUBJECT: &str = <$public as Request>::SUBJECT;
            type Reply = <$public as Request>::Reply;

            fn encode(&self) -> Bytes {
                Encoding::MessagePack.encode(self)
            }
        })*
        $(impl Exchange for $request {
            const SUBJECT: &str = subjects::$subject;
            type Reply = $reply;

            fn encode(&self) -> Bytes {
                Encoding::MessagePack.encode(&Packed(self))
            }
        })*
    };
}

exchanges! {
    public: GetOutput, GetProducts, KeepObjects;
    SITE_LOGINS: GetLogins => Packed<Vec<Login>>,
    SITE_REPORT: SiteReport => Packed<Renewal>,
    SITE_TAKE: TakeParts => Packed<Consignment>,
    SITE_DELIVER: Delivery => Done,
    SITE_LOG: AppendLog => Done,
    GUEST_RENEW: Renewal => Packed<News>,
    GUEST_SUBMIT: SubmitPart => Submitted,
    GUEST_COLLECT: CollectPart => Packed<PartPage>,
}

impl<T: Serialize> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Wrapping { packed: Binary(wire::PROTOCOL.encode(&self.0)) }.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Wrapping { packed } = Wrapping::deserialize(deserializer)?;
        wire::PROTOCOL.decode(&packed.0).map(Self).map_err(Error::custom)
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the login for {}", self.name)
    }
}
