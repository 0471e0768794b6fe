//! The checks that each service can log in with its settings file in the home folder.

use anyhow::Result;
use dunlin_client::settings::Settings;
use dunlin_client::{Error, Home};
use dunlin_protocol::NodeId;
use dunlin_protocol::message::NodeState;
use dunlin_transport::states::States;
use dunlin_transport::{Bus, Role};

use super::findings::{Check, Findings};
use crate::cluster::init::REDIS_URL;

/// A service whose file is not in `home` is left out.
pub async fn check(home: &Home, findings: &mut Findings) {
    for role in Role::ALL {
        let path = home.settings_file(role.name());
        let Some(settings) = Settings::read(&path).transpose() else { continue };

        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let fix = "start NATS; if it is running, run `dunlin init` again, restart NATS, and copy \
                   the new files to the hosts that use them";
        let login = log_in_to_nats(settings).await;
        let success = "NATS accepts this file's credentials";
        if let Some(settings) = findings.add_outcome(Check::vital(&name, fix), login, success)
            && let Some(url) = settings.text(REDIS_URL)
        {
            let fix = "start Redis with the redis.conf that Dunlin wrote; until then nodes know \
                       less about how busy their neighbours are";
            let login = log_in_to_redis(url, settings.text("tls_ca")).await;
            findings.add_outcome(
                Check::minor("Redis", fix),
                login,
                "it accepts the agents' password",
            );
        }
    }
}

async fn log_in_to_nats(settings: Result<Settings, Error>) -> Result<Settings> {
    let settings = settings?;
    Bus::connect(&settings.credentials()?).await?;
    Ok(settings)
}

/// Writes and reads a node's state, as an agent would.
async fn log_in_to_redis(url: &str, tls_ca: Option<&str>) -> Result<()> {
    let mut states = States::new(url, tls_ca)?;
    let mut exchange =
        async || states.exchange(NodeId(0), &NodeState::default(), &[NodeId(0)]).await;
    // Each failure moves on to the server's next name.
    for _ in url.matches(',') {
        let _ = exchange().await;
    }
    exchange().await?;
    Ok(())
}
