//! The sites that an origin has, as its operator adds, changes and removes them. This runs ahead of the journal.

use std::collections::BTreeMap;

use dunlin_policy::Random;
use dunlin_protocol::api::{ApiError, ErrorCode, SetSite, SiteAction, SiteSpec, SiteState};
use dunlin_protocol::sites::SiteTag;
use dunlin_protocol::{Time, limits};
use rand::RngExt;

use super::parts::Parts;
use super::site::Site;
use super::speeds::HOME;
use crate::ledger::Ledger;
use crate::stored::{KnownSite, SiteRecord};

#[derive(Debug)]
pub(super) struct Roster {
    sites: BTreeMap<SiteTag, Site>,
    random: Random,
}

impl Roster {
    pub fn new(ledger: &Ledger, random: Random, now: Time) -> Self {
        let granted = now + ledger.inherited_term();
        let known = ledger.cluster().sites.by_name.values();
        let sites = known.map(|known| (known.tag, Site::new(known.clone(), granted, now)));
        Self { sites: sites.collect(), random }
    }

    pub fn get(&self, tag: SiteTag) -> Option<&Site> {
        self.sites.get(&tag)
    }

    pub fn get_mut(&mut self, tag: SiteTag) -> Option<&mut Site> {
        self.sites.get_mut(&tag)
    }

    pub fn named(&self, name: &str) -> Option<&Site> {
        self.iter().find(|site| site.name() == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Site> {
        self.sites.values()
    }

    pub fn housekeep(&mut self, now: Time) {
        self.sites.values_mut().for_each(|site| site.housekeep(now));
    }

    /// Adds a site, or changes the one of that name.
    pub fn add(
        &mut self,
        spec: SiteSpec,
        parts: &Parts,
        now: Time,
    ) -> Result<SiteRecord, ApiError> {
        let Some(site) = self.sites.values_mut().find(|site| site.name() == spec.name) else {
            return self.add_new(spec, now);
        };
        // Another user, or another cluster, would take its parts for new ones.
        if parts.at(site.tag()).next().is_some() && !site.known.spec.has_account_of(&spec) {
            return Err(ErrorCode::Conflict.because(
                "while a site has tasks, only the password of its login can change; pause it and \
                 wait, or remove it with --force",
            ));
        }
        if site.known.spec.settings != spec.settings {
            site.forget_news();
        }
        site.known.spec = spec;
        Ok(SiteRecord::Set(site.known.clone()))
    }

    pub fn set(&mut self, SetSite { name, action }: SetSite) -> Result<SiteRecord, ApiError> {
        let site = self.sites.values_mut().find(|site| site.name() == name);
        let known = &mut site.ok_or_else(|| ApiError::no_site(&name))?.known;
        known.state = match action {
            SiteAction::Pause => SiteState::Paused,
            SiteAction::Resume => SiteState::Active,
            SiteAction::Remove => SiteState::Removing,
            SiteAction::Forget => return Ok(self.forget(name)),
        };
        Ok(SiteRecord::Set(known.clone()))
    }

    pub fn forget(&mut self, name: String) -> SiteRecord {
        self.sites.retain(|_, site| site.name() != name);
        SiteRecord::Forgotten(name)
    }

    fn add_new(&mut self, spec: SiteSpec, now: Time) -> Result<SiteRecord, ApiError> {
        if self.sites.len() >= limits::SITES {
            let message = format!("there are already {} sites, which is the limit", limits::SITES);
            return Err(ErrorCode::Full.because(message));
        }
        let tag = self.random.random_range(HOME + 1..u64::MAX);
        let known = KnownSite { spec, tag, state: SiteState::Active };
        self.sites.insert(tag, Site::new(known.clone(), now, now));
        Ok(SiteRecord::Set(known))
    }
}
