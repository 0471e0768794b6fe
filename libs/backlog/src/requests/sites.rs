//! Admitting a job that may run at other sites, and a gateway's request for the results of a part.

use std::time::Duration;

use dunlin_protocol::JobSpec;
use dunlin_protocol::api::{ApiError, ErrorCode, SiteState};
use dunlin_protocol::sites::CollectPart;

use super::admission::Admitted;
use super::callers::Wait;
use super::request::Query;
use crate::ledger::Ledger;

const COLLECT_WAIT: Duration = Duration::from_secs(5);

/// A job that names a site must be one that its owner may send there.
pub(super) fn check_reach(spec: &JobSpec, ledger: &Ledger) -> Result<(), ApiError> {
    let Some(name) = spec.options.only_site() else { return Ok(()) };
    let site =
        ledger.cluster().sites.by_name.get(name).filter(|site| site.state != SiteState::Removing);
    if !site.ok_or_else(|| ApiError::no_site(name))?.spec.admits(spec.owner()) {
        let message =
            format!("you may not use the site {name}; its --users are for the operator to set");
        return Err(ErrorCode::Forbidden.because(message));
    }
    Ok(())
}

/// For a part that is not here. If it was, and has expired, a second copy would run its tasks again.
pub(super) fn check_never_stored(spec: &JobSpec, ledger: &Ledger) -> Result<(), ApiError> {
    if let Some(part) = &spec.options.part
        && ledger.jobs().archive().expired_parts.get(spec.owner()) > Some(&part.made_after)
    {
        return Err(ErrorCode::Expired.because("the site no longer keeps parts of that age"));
    }
    Ok(())
}

pub(super) fn collect(
    CollectPart { job, part, from, withdrawn }: CollectPart,
    ledger: &Ledger,
) -> Result<Admitted, ApiError> {
    let stored = ledger.job(job)?;
    if stored.spec.options.part.as_ref().is_none_or(|of| of.id != part) {
        return Err(ErrorCode::NotFound.because(format!("job {job} is not that part")));
    }
    Ok(match stored.withdrawn.len() > withdrawn {
        true => Admitted::Reply(Query::PartResults { job, from }),
        false => Admitted::Wait(Wait::for_part(job, from, COLLECT_WAIT)),
    })
}
