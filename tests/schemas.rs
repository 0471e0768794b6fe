//! `schemas/` is generated from the types. This checks that it is current; `./run schemas`
//! rewrites it.

use std::collections::BTreeMap;
use std::fs;

use dunlin_policy::features::{self, CONTRACT, CONTRACT_KEY, FEATURES, INPUT, OUTPUT};
use dunlin_policy::{ACTIONS, Action, NEIGHBOURS};
use dunlin_protocol::api::{self, ApiError, Request, Visitor};
use dunlin_protocol::{subjects, wire};
use schemars::schema_for;
use serde_json::{Value, json};

use crate::support::repository;

#[derive(Default)]
struct Files(BTreeMap<String, Value>);

impl Visitor for Files {
    fn visit<R: Request>(&mut self) {
        self.0.insert(format!("api/{}.request.json", R::SUBJECT), json!(schema_for!(R)));
        self.0.insert(format!("api/{}.reply.json", R::SUBJECT), json!(schema_for!(R::Reply)));
    }
}

fn subjects() -> Value {
    use subjects::*;
    json!({
        "protocol_version": wire::PROTOCOL.version,
        "storage_version": wire::STORED.version,
        "clients": api::SUBJECTS,
        "services": [REPORT, format!("{ORDERS}.NODE"), ALL_NODES, format!("{NOTES}.NODE"), LEADER, TRAIN, MODEL_PUBLISH, LOG],
        "stored": [JOURNAL, DECISIONS, SAMPLES],
        "blobs": ([OUTPUT_BLOBS, UPLOAD_BLOBS, VALUE_BLOBS, MODEL_BLOBS].map(|prefix| format!("{prefix}.>"))),
    })
}

fn model_contract() -> Value {
    let column =
        |of: &str, name, meaning| json!({ "name": format!("{of}.{name}"), "meaning": meaning });
    let nodes = ["local".to_owned()]
        .into_iter()
        .chain((0..NEIGHBOURS).map(|place| format!("neighbour{place}")));
    let of_task =
        features::TASK.iter().map(|feature| column("task", feature.name, feature.meaning));
    let of_nodes = nodes.flat_map(|node| {
        features::ROOM.iter().map(move |feature| column(&node, feature.name, feature.meaning))
    });
    let actions = Action::all().map(|action| match action {
        Action::Wait => "wait".to_owned(),
        Action::Forward(place) | Action::Hop(place) => {
            format!("{} neighbour{place}", action.kind())
        }
    });
    json!({
        "metadata": { CONTRACT_KEY: CONTRACT.to_string() },
        "notes": "Neighbours are sorted, most room first. An absent neighbour's columns are zero. \
                  The node takes the legal action with the highest probability.",
        "input": { "name": INPUT, "type": "float32", "shape": ["rows", FEATURES], "columns": of_task.chain(of_nodes).collect::<Vec<_>>() },
        "output": { "name": OUTPUT, "type": "float32", "shape": ["rows", ACTIONS], "columns": actions.collect::<Vec<_>>() },
    })
}

#[test]
fn the_files_are_current() {
    let mut files = Files::default();
    api::visit_requests(&mut files);
    files.0.insert("api/error.json".into(), json!(schema_for!(ApiError)));
    files.0.insert("subjects.json".into(), subjects());
    files.0.insert("model.json".into(), model_contract());

    let folder = repository().join("schemas");
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::remove_dir_all(&folder).unwrap();
        fs::create_dir_all(folder.join("api")).unwrap();
        files.0.iter().for_each(|(name, schema)| {
            fs::write(folder.join(name), format!("{schema:#}\n")).unwrap()
        });
    }
    for (name, schema) in &files.0 {
        let committed = fs::read(folder.join(name))
            .ok()
            .and_then(|text| serde_json::from_slice::<Value>(&text).ok());
        assert!(
            committed.as_ref() == Some(schema),
            "schemas/{name} is out of date; run `./run schemas`"
        );
    }
    assert_eq!(
        fs::read_dir(folder.join("api")).unwrap().count(),
        files.0.len() - 2,
        "schemas/api has stale files"
    );
}
