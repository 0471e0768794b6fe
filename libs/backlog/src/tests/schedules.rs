//! Jobs that start at the times of a cron expression.

use dunlin_protocol::api::{GetJobs, Overlap, SetSchedule};
use dunlin_protocol::units::Delay;

use super::*;

fn date(text: &str) -> Time {
    let Ok(Delay::Until(date)) = text.parse() else { panic!("{text}") };
    date.into()
}

impl Cluster {
    fn at(text: &str, schedule: SetSchedule) -> Self {
        let mut cluster = Self::new(&[]);
        cluster.now = date(text);
        cluster.restart();
        let job = Submit { command: vec!["work".into()], ..Submit::default() }.into();
        let spec = SetSchedule { name: "tick".into(), job, ..schedule }.into_spec().unwrap();
        cluster.request(Request::SetSchedule(spec)).unwrap().unwrap();
        cluster
    }

    fn leap(&mut self, span: Duration) {
        self.now = self.now + span;
        self.handle(Event::Tick);
    }

    fn scheduled(&self) -> Vec<String> {
        let jobs = ask!(self, Query::Jobs(GetJobs::default()) => Reply::Jobs).unwrap().jobs;
        jobs.into_iter().map(|job| job.scheduled.unwrap()).collect()
    }
}

fn cron(cron: &str, zone: &str) -> SetSchedule {
    SetSchedule { cron: cron.into(), zone: Some(zone.into()), ..SetSchedule::default() }
}

#[test]
fn a_time_that_the_clocks_skip_or_repeat_starts_once_though_every_write_is_cut_short() {
    let spring = ["2030-03-30T01:30:00Z", "2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"];
    let autumn = ["2030-10-26T00:30:00Z", "2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"];
    for (start, expected) in [("2030-03-29T12:00Z", spring), ("2030-10-25T12:00Z", autumn)] {
        let mut cluster = Cluster::at(start, cron("30 2 * * *", "Europe/Paris"));
        for step in 0..3 * 24 * 4 {
            // The controller dies with its write under way, which in every other step is stored.
            cluster.stalled = true;
            cluster.leap(Duration::from_mins(15));
            if let Some(entry) = cluster.writing.take().filter(|_| step % 4 < 2) {
                cluster.journal.push(entry);
            }
            cluster.restart();
            cluster.leap(Duration::ZERO);
        }
        assert_eq!(cluster.scheduled(), expected);
    }
}

#[test]
fn an_hourly_schedule_starts_in_both_copies_of_a_repeated_hour() {
    let mut cluster = Cluster::at("2030-10-26T23:30Z", cron("0 * * * *", "Europe/Paris"));
    (0..3).for_each(|_| cluster.leap(Duration::from_hours(1)));
    assert_eq!(cluster.scheduled(), [0, 1, 2].map(|hour| format!("2030-10-27T0{hour}:00:00Z")));
}

#[test]
fn after_an_outage_the_recent_times_are_started_or_else_only_the_latest() {
    let mut cluster = Cluster::at("2030-01-01T00:00:30Z", cron("*/4 * * * *", "UTC"));
    cluster.leap(Duration::from_hours(1));
    assert_eq!(
        cluster.scheduled(),
        ["00:52", "00:56", "01:00"].map(|it| format!("2030-01-01T{it}:00Z"))
    );

    let mut cluster = Cluster::at("2030-01-01T12:00Z", cron("@daily", "UTC"));
    cluster.leap(Duration::from_hours(72));
    assert_eq!(cluster.scheduled(), ["2030-01-04T00:00:00Z"]);
}

#[test]
fn a_time_that_overlaps_waits_or_is_skipped_or_runs_beside() {
    for (overlap, jobs, reason) in [
        (Overlap::Wait, 2, "it follows job 1"),
        (Overlap::Skip, 1, "no node"),
        (Overlap::Allow, 2, "no node"),
    ] {
        let mut cluster = Cluster::at(
            "2030-01-01T00:00:30Z",
            SetSchedule { overlap, ..cron("* * * * *", "UTC") },
        );
        cluster.leap(Duration::from_mins(2));
        assert_eq!(cluster.scheduled().len(), jobs);
        let latest = JobId(jobs as u64);
        assert!(cluster.reason(latest).starts_with(reason), "{}", cluster.reason(latest));
    }
}
