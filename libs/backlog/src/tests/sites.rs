//! A site is believed about the tasks of its own parts, and about nothing else.

use dunlin_protocol::sites::*;

use super::*;
use crate::SiteRequest;
use crate::journal::{Record, SiteRecord};

impl Cluster {
    fn site_records(&self) -> impl DoubleEndedIterator<Item = &SiteRecord> {
        self.journal.iter().flat_map(|entry| &entry.records).filter_map(|record| match record {
            Record::Site(record) => Some(&**record),
            _ => None,
        })
    }

    /// Adds a site that offers two CPUs, and gives it a job of two tasks.
    fn lend(&mut self, name: &str) -> (SiteTag, JobId, PartId) {
        let spec = api::SiteSpec { name: name.into(), price: 3600.0, ..Default::default() };
        self.request(Request::Sites(SiteRequest::Add(spec.into())));
        let Some(SiteRecord::Set(known)) = self.site_records().next_back() else { panic!() };
        let (site, shapes) = (known.tag, vec![(Resources::new(2.0, 1 << 40), 1)]);
        let news = News {
            stamp: Stamp { epoch: 1, at: Time::ZERO },
            last_job: JobId(0),
            offer: Offer { shapes, room: vec![(0.0, 2.0)], ..Offer::default() },
            cpus: 2.0,
            busy_cpus: 0.0,
            waiting: 0,
            running: Vec::new(),
            names: Vec::new(),
        };
        let report = SiteReport { site, news: Some(Ok(news)), link: Link::default() };
        self.request(Request::Sites(SiteRequest::Report(report.into())));
        let job =
            self.submit(2, Submit { site: Some(name.into()), budget: Some(10.0), ..cpus(1.0) });
        self.pass(Timing::HEARTBEAT / 2);
        let Some(SiteRecord::Forwarded(_, part, _)) = self.site_records().next_back() else {
            panic!()
        };
        (site, job, *part)
    }

    fn deliver(
        &mut self,
        site: SiteTag,
        part: PartId,
        task: TaskId,
        exit: Exit,
    ) -> Option<Result<Told, ApiError>> {
        let result = TaskResult {
            task,
            attempt: part,
            run: 1,
            node: NodeId(0),
            wait: Duration::ZERO,
            exit,
            path: vec![],
        };
        let page = PartPage { results: vec![result], ..PartPage::default() };
        self.request(Request::Sites(SiteRequest::Deliver(
            Delivery { site, part, page, refusal: None }.into(),
        )))
    }
}

#[test]
fn a_site_cannot_end_a_task_that_it_was_not_given() {
    let mut cluster = Cluster::new(&[2.0]);
    let at_home = cluster.submit(4, cpus(1.0));
    let [(site, job, part), (_, other_job, other_part)] = ["a", "b"].map(|name| cluster.lend(name));
    let success = || Exit::without_running(SUCCESS);
    cluster.deliver(site, other_part, TaskId { job: other_job, ordinal: 0 }, success());
    for ordinal in [2, 3, u32::MAX] {
        cluster.deliver(site, part, TaskId { job: at_home, ordinal }, success());
    }
    assert_eq!([at_home, job, other_job].map(|job| cluster.counts(job).succeeded), [0, 0, 0]);

    // Whatever job it names, a result is for that place in its part. Only the first one counts.
    cluster.deliver(site, part, TaskId { job: at_home, ordinal: 0 }, success());
    cluster.deliver(site, part, TaskId { job, ordinal: 0 }, Exit::without_running(FAILURE));
    assert_eq!([at_home, job].map(|job| cluster.counts(job).succeeded), [0, 1]);
    assert_eq!(cluster.counts(job).failed, 0);
}

#[test]
fn a_site_cannot_charge_more_for_a_task_than_was_staked_on_it() {
    let mut cluster = Cluster::new(&[]);
    let (site, job, part) = cluster.lend("a");
    let exit = Exit { ran: Duration::MAX, ..Exit::without_running(SUCCESS) };
    cluster.deliver(site, part, TaskId { job, ordinal: 0 }, exit);
    // Each of the job's two tasks has half of the budget.
    let spent = cluster.status(job).spending.unwrap().spent;
    assert!((4.99..=5.0).contains(&spent), "{spent}");
}

#[test]
fn a_result_counts_only_once_its_files_are_here() {
    let mut cluster = Cluster::new(&[]);
    let (site, job, part) = cluster.lend("a");
    let object = ObjectId::of(b"files");
    let artifact = Artifact::Files(Output::of_object(object));
    let (task, exit) =
        (TaskId { job, ordinal: 0 }, Exit { artifact, ..Exit::without_running(SUCCESS) });
    let refusal = cluster.deliver(site, part, task, exit.clone()).unwrap().unwrap_err();
    assert_eq!((refusal.code, cluster.counts(job).succeeded), (ErrorCode::Conflict, 0));
    cluster.store(object);
    cluster.deliver(site, part, task, exit);
    assert_eq!(cluster.counts(job).succeeded, 1);
}

#[test]
fn a_budget_that_divides_exactly_fills_every_slot_that_it_can_pay_for() {
    let mut cluster = Cluster::new(&[]);
    cluster.lend("a");
    let Some(SiteRecord::Forwarded(.., part)) = cluster.site_records().next_back() else {
        panic!()
    };
    assert_eq!(part.ordinals, 0..2);
    assert!(2.0 * part.stake() <= 10.0, "{part:?}");
}

#[test]
fn a_site_keeps_a_part_while_that_is_open_and_never_takes_it_again() {
    let mut cluster = Cluster::new(&[2.0]);
    let id = |serial| PartId { epoch: 1, serial };
    let send = |cluster: &mut Cluster, serial, made_after| {
        let of = PartOf {
            origin: 7,
            id: id(serial),
            job: JobId(1),
            made_after,
            lease: Duration::from_mins(1),
            runs_before: 0,
            is_metered: false,
            is_void: true,
        };
        let spec = SubmitPart { of, work: None }.into_spec().unwrap().into();
        cluster.request(Request::Submit { spec, wait: None }).unwrap().map_err(|it| it.code)
    };
    let renew_for_six_leases = |cluster: &mut Cluster, open: Vec<PartId>| {
        let keep = Some(Vec::new());
        let renewal = Renewal { origin: 7, issued: id(1), open, keep, ..Renewal::default() };
        for _ in 0..6 {
            cluster.request(Request::Renew(users::OPERATOR.into(), renewal.clone().into()));
            cluster.pass(Duration::from_mins(1));
        }
    };
    let Ok(Told::Stored(first)) = send(&mut cluster, 1, JobId(0)) else { panic!() };
    renew_for_six_leases(&mut cluster, vec![id(1)]);
    assert_eq!(send(&mut cluster, 1, JobId(0)), Ok(Told::Stored(first)));

    renew_for_six_leases(&mut cluster, Vec::new());
    cluster.restart();
    cluster.pass(Timing::LEASE);
    assert_eq!(send(&mut cluster, 1, JobId(0)), Err(ErrorCode::Expired));
    assert!(send(&mut cluster, 2, first).is_ok());
}

#[test]
fn jobs_that_may_leave_home_get_their_share_beside_a_backlog_that_stays() {
    let mut cluster = Cluster::new(&[2.0]);
    cluster.submit(1000, cpus(1.0));
    let roaming = || Submit { site: Some("any".into()), ..cpus(1.0) };
    let jobs = [(); 10].map(|()| cluster.submit(1, roaming()));
    for _ in 0..30 {
        cluster.end_oldest(SUCCESS);
        cluster.pass(Duration::from_millis(60));
    }
    assert_eq!(jobs.map(|job| cluster.counts(job).succeeded), [1; 10]);
}
