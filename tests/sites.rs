//! Several sites as one: a job's tasks run at another cluster, through cuts and kills, within a budget.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use async_nats::ConnectOptions;
use dunlin_client::Credentials;
use dunlin_protocol::subjects;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::relay::Relay;
use crate::support::*;

/// An origin, and a site called `far`. Each has one node of two CPUs.
struct Pair {
    home: Cluster,
    far: Cluster,
    link: Relay,
}

impl Pair {
    /// `options` are for `site add`. Only the site has the programs in its folder `bin`.
    fn start(options: &str) -> Self {
        let far = Home::new();
        fs::create_dir(far.path("bin")).unwrap();
        let path = format!("{}:{}", far.path("bin").display(), std::env::var("PATH").unwrap());
        let far = Cluster::start_with(far, "--cpus 2", &[("PATH", &path)]);
        let (home, link) = (Cluster::start("--cpus 2"), Relay::to(&far, 1 << 30));
        let login = far.text("user add lab");
        home.write("far.toml", login.replace(&far.credentials("client").nats_url, &link.url));
        home.text(&format!("site add far far.toml {options}"));
        Self { home, far, link }
    }

    fn cut(&self) {
        self.link.freeze();
        eventually(|| self.home.json("site list")["trouble"].is_string());
    }

    fn heal(&self) {
        self.link.cut();
        self.link.mend();
    }

    /// For each task of a job, whether it ran at the site.
    fn ran_far(&self, job: &str) -> Vec<bool> {
        let is_far = |task: &Value| task["node"].as_str().is_some_and(|it| it.starts_with("far/"));
        self.home.rows(&format!("tasks {job}")).iter().map(is_far).collect()
    }

    /// Submits tasks that note their starts in `starts`, and end once there is a file `go`.
    fn submit_held(&self, options: &str) -> String {
        self.home
            .submit(&format!("{options} -- sh -c 'echo $DUNLIN_INDEX $$ >>starts; {AWAIT_GO}'"))
    }

    /// The index of the task of each start.
    fn starts(&self) -> Vec<String> {
        self.home
            .read("starts")
            .lines()
            .map(|line| line.split(' ').next().unwrap().into())
            .collect()
    }
}

#[test]
fn a_job_at_a_site_is_like_any_job_and_says_where_it_ran() {
    let pair @ Pair { home, far, .. } = &Pair::start("--price 36");
    home.submit("--wait --array 1-20 -- true");
    assert!(far.rows("jobs --owner lab").is_empty() && pair.ran_far("last") == [false; 20]);

    let job =
        home.submit("--site far --wait --array 1-3 -- sh -c 'echo $DUNLIN_JOB {index}; sleep 0.1'");
    assert_eq!(home.text(&format!("logs {job}")), format!("{job} 1\n{job} 2\n{job} 3\n"));
    assert_eq!(pair.ran_far(&job), [true; 3]);
    let spent = home.json(&format!("status {job}"))["spending"]["spent"].as_f64().unwrap();
    assert!(spent >= 0.003, "{spent}");

    let long = home.text("run --site far -- seq 200000");
    assert!(long.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=200_000));

    home.fails(
        "submit --site far --wait --retries 1 -- sh -c 'echo $DUNLIN_ATTEMPT >>tries; test -e go'",
        1,
        "1 failed",
    );
    home.write("go", "");
    home.text("retry last --wait");
    assert_eq!((home.read("tries").as_str(), pair.ran_far("last")), ("1\n2\n1\n", vec![true]));

    let job =
        home.submit("--site far --budget 1000 -- sh -c 'echo early; echo $$ >pid; sleep 600'");
    eventually(|| home.text(&format!("logs {job}")) == "early\n" && pair.ran_far(&job) == [true]);
    let pid = home.await_lines("pid", 1).remove(0);
    home.text(&format!("cancel {job}"));
    eventually(|| !is_alive(&pid) && home.json("site list")["tasks"] == 0);
    eventually(|| home.text(&format!("logs {job}")) == "early\n" && pair.ran_far(&job) == [true]);
    let spent = home.json(&format!("status {job}"))["spending"]["spent"].as_f64().unwrap();
    assert!(spent > 0.0 && spent < 10.0, "{spent}");

    let two = home
        .submit("--site far --budget 1000 --array 1-2 -- sh -c 'echo $$ >pid-{index}; sleep 600'");
    let pid = home.await_lines("pid-1", 1).remove(0);
    home.await_lines("pid-2", 1);
    home.text(&format!("cancel {two} --task 1"));
    eventually(|| !is_alive(&pid) && home.json("site list")["tasks"] == 1);
    let spent = || home.json(&format!("status {two}"))["spending"]["spent"].as_f64().unwrap();
    eventually(|| spent() > 0.0);
    assert!(spent() < 10.0, "{}", spent());
    home.text(&format!("cancel {two}"));

    for view in ["nodes", "site list", "doctor"] {
        let shown = String::from_utf8(home.output(view).stdout).unwrap();
        assert!(shown.contains("far"), "{shown}");
    }
}

#[test]
fn files_go_out_once_and_come_back_and_a_graph_spans_sites() {
    let pair @ Pair { home, .. } = &Pair::start("");
    let data = "0123456789".repeat(200_000);
    home.write("data", &data);
    let copy = "--send data --fetch copy-{index} -- sh -c '(cat data; echo {index}) >copy-{index}'";
    let copies = home.submit(&format!("--site far --wait --array 1-6 {copy}"));
    home.text(&format!("fetch {copies} --into ."));
    assert!(home.read("copy-6") == format!("{data}6\n"));
    assert_eq!(home.text("run --site far --send data -- wc -c data"), "2000000 data\n");
    eventually(|| home.json("site list")["sent_bytes"] == data.len());
    let count =
        format!("run --site far --inputs-from {copies} -- sh -c 'find . -name \"copy-*\" | wc -l'");
    assert_eq!(home.text(&count), "6\n");

    // Only the site has `twice`, and only home has a node of this name.
    let twice = pair.far.path("bin/twice");
    fs::write(&twice, "#!/bin/sh\ncat $1 $1 > $2").unwrap();
    fs::set_permissions(&twice, Permissions::from_mode(0o755)).unwrap();
    let node = home.rows("nodes").remove(0)["name"].take();
    let graph = format!(
        r#"site = "any"
        [[task]]
        name = "two"
        command = ["twice", "data", "two"]
        send = ["data"]
        outputs = ["two"]
        [[task]]
        name = "four"
        command = ["twice", "two", "four"]
        after = ["two"]
        outputs = ["four"]
        [[task]]
        name = "count"
        command = ["wc", "-c", "four"]
        after = ["four"]
        require.node = {node}"#
    );
    home.write("job.toml", graph);
    let job = home.submit("--file job.toml --wait");
    assert_eq!(home.text(&format!("logs {job}")), "8000000 four\n");
    assert_eq!(pair.ran_far(&job), [true, true, false]);
}

#[test]
fn a_site_that_lacks_the_folder_or_the_program_declines_at_no_cost() {
    let far = Cluster::start("--cpus 8");
    let home = Home::new();
    fs::create_dir(home.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/sleep", home.path("bin/nap")).unwrap();
    let path = format!("{}:{}", home.path("bin").display(), std::env::var("PATH").unwrap());
    let home = Cluster::start_with(home, "--cpus 2", &[("PATH", &path)]);
    home.write("far.toml", far.text("user add lab"));
    home.text("site add far far.toml");

    let job = home.submit("--site any --wait --at-most-once --array 1-20 -- nap 0.2");
    assert!(home.rows(&format!("tasks {job}")).iter().all(|task| task["attempts"] == 1));
    assert!(!far.rows("jobs --owner lab").is_empty());
    home.fails("run --site far -- nap 0", 127, "the site far could not start it");
    home.fails("run --site far --cwd /no/such/folder -- true", 127, "/no/such/folder");
}

#[test]
fn no_task_runs_twice_through_a_cut_and_kills_of_both_controllers_and_the_gateway() {
    let pair @ Pair { home, far, .. } = &Pair::start("");
    let job = pair.submit_held("--site any --array 1-40");
    home.await_lines("starts", 4);
    pair.cut();
    let gateway =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", home.dev_pid())).unwrap();
    let is_gateway = |pid: &&str| {
        fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("\0gateway")
    };
    signal(gateway.split_whitespace().find(is_gateway).unwrap().parse().unwrap(), Signal::KILL);
    signal(home.pid("controller"), Signal::KILL);
    signal(far.pid("controller"), Signal::KILL);
    home.write("go", "");
    home.await_lines("starts", 20);
    pair.heal();

    home.text(&format!("wait {job}"));
    assert_eq!((pair.starts().len(), BTreeSet::from_iter(pair.starts()).len()), (40, 40));
    assert!(pair.ran_far(&job).iter().filter(|is_far| **is_far).count() >= 2);
}

#[test]
fn a_cancel_during_a_cut_holds_when_it_heals() {
    let pair @ Pair { home, .. } = &Pair::start("");
    let job = pair.submit_held("--site far --array 1-10");
    let started = home.await_lines("starts", 2);
    pair.cut();
    home.text(&format!("cancel {job}"));
    pair.heal();
    eventually(|| started.iter().all(|line| !is_alive(line.split(' ').nth(1).unwrap())));
    assert_eq!(home.text("run --site far -- echo healed"), "healed\n");
    assert_eq!(pair.starts().len(), 2);
    assert_eq!(home.json(&format!("status {job}"))["counts"]["cancelled"], 10);
}

#[test]
fn the_part_of_a_site_that_is_gone_runs_elsewhere_and_the_site_starts_no_more_of_it() {
    let pair @ Pair { home, far, .. } = &Pair::start("--lease 5s");
    let job = pair.submit_held("--site any --array 1-12 --estimate 100ms");
    home.await_lines("starts", 4);
    pair.cut();
    eventually(|| home.json("site list")["tasks"] == 0);
    home.write("go", "");
    home.text(&format!("wait {job}"));
    assert_eq!(pair.ran_far(&job), [false; 12]);

    // The site's queue is in order, so whatever it would start of ours is ahead of this.
    far.submit("--wait --array 1-8 --priority=-9 -- true");
    assert_eq!(pair.starts().len(), 12 + 2);
}

#[test]
fn a_site_that_is_paused_or_removed_gives_back_what_it_has_not_started() {
    let pair @ Pair { home, .. } = &Pair::start("");
    let job = pair.submit_held("--site any --array 1-12 --estimate 100ms");
    home.await_lines("starts", 4);
    home.text("site pause far");
    eventually(|| home.json("site list")["tasks"] == 2);
    let bound = home.submit("--site far -- true");
    assert!(home.text(&format!("status {bound}")).contains("is paused"));
    home.write("go", "");
    home.text(&format!("wait {job}"));
    assert_eq!(pair.ran_far(&job).iter().filter(|is_far| **is_far).count(), 2);
    home.text("site resume far");
    home.text(&format!("wait {bound}"));
    home.text("site remove far");
    assert_eq!((home.rows("site list").len(), pair.starts().len()), (0, 12));
    home.fails("submit --site far -- true", 2, "far");
}

#[test]
fn a_budget_is_never_exceeded_and_a_deadline_buys_only_what_it_needs() {
    // A second of one CPU costs 1.
    let pair @ Pair { home, .. } = &Pair::start("--price 3600");
    let sweep = "--site any --array 1-8 --estimate 200ms";
    home.submit(&format!("{sweep} --wait --deadline 1h --budget 100 -- sleep 0.2"));
    assert_eq!(pair.ran_far("last"), [false; 8]);

    let said = home.output(
        "submit --site any --array 1-40 --estimate 10s --deadline 130s --budget 15 -- true",
    );
    let said = String::from_utf8_lossy(&said.stderr);
    assert!(
        said.contains("meeting it would cost about") && said.contains("the budget is 15"),
        "{said}"
    );

    home.fails("submit --site far --wait --budget 1 --array 1-4 -- sleep 600", 1, "budget");
    let spent = home.json("status last")["spending"]["spent"].as_f64().unwrap();
    assert!(spent > 0.0 && spent <= 1.0, "{spent}");
    home.fails("submit --budget 1 -- true", 2, "site");
}

#[test]
fn a_site_with_no_nodes_gets_them_for_our_tasks_and_runs_a_gang() {
    let (home, far) = (Cluster::start("--agents 0"), Cluster::start("--agents 0"));
    let agent = "\"$0\" agent --config \"$DUNLIN_CONFIG\" --cpus 1 --name \"$DUNLIN_ALLOCATION\"";
    let dunlin = env!("CARGO_BIN_EXE_dunlin");
    far.text(&format!("alloc add command --cpus 1 --max-nodes 2 -- sh -c '{agent}' {dunlin}"));
    home.write("far.toml", far.text("user add lab"));
    home.text("site add far far.toml");
    home.submit("--site any --wait --array 1-4 -- true");
    let nodes = home.text("run --site any --nodes 2 -- sh -c 'sort -u $DUNLIN_NODE_FILE | wc -l'");
    assert_eq!(nodes, "2\n");
}

#[test]
fn the_caps_of_a_sites_operator_hold() {
    let pair @ Pair { home, far, .. } = &Pair::start("--group guests");
    far.text("group set guests --max-cpus 1");
    let alone = "--site far --wait --array 1-10 -- sh -c 'mkdir lock && sleep 0.05 && rmdir lock'";
    home.submit(alone);
    assert_eq!(pair.ran_far("last"), [true; 10]);
    assert!(!far.rows("jobs --owner lab --group guests").is_empty());
}

#[tokio::test]
async fn a_site_learns_no_way_into_its_origin_and_only_chosen_users_reach_a_site() {
    let Pair { home, far, .. } = &Pair::start("--users ada");
    for name in ["ada", "bob"] {
        home.write(&format!("{name}.toml"), home.text(&format!("user add {name}")));
    }
    home.submit("--wait -- echo kept-at-home");
    let surroundings = home.text("run --config ada.toml --site far -- env");
    home.fails("run --config bob.toml --site far -- true", 2, "may not use the site");
    home.fails("site pause far --config ada.toml", 2, "only the operator");

    let is_at_site = |text: &str| {
        let search = std::process::Command::new("grep")
            .args(["-rqF", "--", text])
            .arg(far.path("home"))
            .status();
        surroundings.contains(text) || search.unwrap().success()
    };
    let logins = ["client", "gateway", "controller"].map(|role| home.credentials(role));
    assert!(!logins.iter().any(|login| is_at_site(&login.password) || is_at_site(&login.nats_url)));
    assert!(!is_at_site("kept-at-home") && is_at_site("lab"));

    let login: Credentials = toml::from_str(&home.read("far.toml")).unwrap();
    assert!(!home.text("site list --json --config ada.toml").contains(&login.password));
    let ada: Credentials = toml::from_str(&home.read("ada.toml")).unwrap();
    let ada = ConnectOptions::with_user_and_password(ada.user, ada.password)
        .connect(ada.nats_url)
        .await
        .unwrap();
    for subject in
        [subjects::SITE_LOGINS, subjects::SITE_TAKE, subjects::SITE_DELIVER, subjects::SITE_LOG]
    {
        let reply = ada.request(subject, "{}".into()).await.unwrap();
        let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
        assert_eq!(reply["error"]["code"], json!("forbidden"), "{subject}");
    }
}

#[test]
fn a_site_with_a_bad_login_is_not_added() {
    let (home, far) = (Cluster::start("--agents 0"), Cluster::start("--agents 0"));
    home.write("far.toml", far.text("user add lab"));
    far.text("user remove lab");
    home.fails("site add far far.toml", 2, "refused the user");
    home.write("own.toml", home.text("user add lab"));
    home.fails("site add far own.toml", 2, "the login is for this cluster");
    home.fails("site add far none.toml", 2, "there is no such file");
    home.fails("site add any far.toml", 2, "any");
    home.fails("site add far far.toml --price -1", 2, "price");
    assert!(home.rows("site list").is_empty());
}
