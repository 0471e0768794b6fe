use super::Submit;
use crate::api::{ApiError, Encoding, ErrorCode};
use crate::{Body, Inputs, JobSpec, Resources, limits, placeholder};

fn spec(json: &str) -> Result<JobSpec, ApiError> {
    Encoding::Json.decode::<Submit>(json.as_bytes())?.into_spec()
}

#[test]
fn a_bare_command_is_one_task_of_one_cpu() {
    let spec = spec(r#"{"command": ["echo", "hi"]}"#).unwrap();
    assert_eq!((spec.inputs.count(), spec.options.kind.as_str()), (1, "echo"));
    assert_eq!(spec.template.needs, Resources::new(1.0, 0));
}

#[test]
fn an_array_is_a_range_whatever_its_size() {
    let spec = spec(r#"{"command": ["true"], "array": "5-10000004"}"#).unwrap();
    assert_eq!(spec.inputs, Inputs::range(5, 10_000_000));
    assert_eq!(spec.inputs.ordinal_of(7), Some(2));
    assert_eq!(spec.inputs.ordinal_of(4), None);
}

#[test]
fn a_calls_arguments_lose_no_digit() {
    let spec = spec(r#"{"pool": "p", "function": "f", "args": [1180591620717411303425]}"#).unwrap();
    assert_eq!(spec.inputs.get(0).text(), Some("[1180591620717411303425]"));
}

#[test]
fn each_mistake_is_named() {
    for (request, cause) in [
        (r#"{"comand": []}"#, "unknown field `comand`"),
        (r#"{"command": []}"#, "needs a program"),
        (r#"{"command": "ls -l"}"#, "command: invalid type"),
        (r#"{"command": ["a"], "cpus": -1}"#, "`cpus` is -1"),
        (r#"{"command": ["a"], "memory": -1}"#, "memory: `-1` is not a size"),
        (r#"{"command": ["a"], "timeout": "soon"}"#, "not a duration"),
        (r#"{"command": ["a"], "array": "9-1"}"#, "backwards"),
        (r#"{"command": ["a"], "array": "0-18446744073709551615"}"#, "at most"),
        (r#"{"command": ["a"], "each_line": []}"#, "no lines"),
        (r#"{"command": ["a", "{line}"], "array": "1-2"}"#, "needs --each-line"),
        (r#"{"command": ["a"], "cwd": "here"}"#, "absolute"),
        (r#"{"command": ["a\u0000"]}"#, "NUL"),
        (r#"{"command": ["a"]} and more"#, "trailing"),
        (r#"{"command": ["a"#, "EOF"),
        (r#"{"function": "f"}"#, "needs a `pool`"),
        (r#"{"pool": "p"}"#, "needs a `function`"),
        (r#"{"pool": "p", "function": "f", "args": 3}"#, "must be a list"),
        (r#"{"pool": "p", "function": "f", "each_args": []}"#, "no calls"),
        (r#"{"pool": "p", "function": "f", "cwd": "/"}"#, "are its pool's"),
        (r#"{"command": ["a"], "array": "1-9,5"}"#, "overlap at 5"),
        (r#"{"command": ["a"], "array": "1-9:0"}"#, "not a range"),
        (r#"{"command": ["a", "{nmae}"], "each_row": [{"name": 1}]}"#, "did you mean `{name}`"),
        (r#"{"command": ["a", "{size}"], "each_row": [{"My title": 1}]}"#, "no column `size`"),
        (r#"{"command": ["a", "{n}"], "each_row": [{"n": 1}, {"m": 1}]}"#, "row 2 has no `n`"),
        (r#"{"command": ["a"], "each_row": [[1]]}"#, "row 1 is not an object"),
        (r#"{"command": ["sh", "-c", "a {n}"], "param": {"n": [1, "; b"]}}"#, "as code"),
        (r#"{"command": ["a"], "param": {"n": "1-99999", "m": "1-99999"}}"#, "at most"),
        (r#"{"command": ["a"], "param": {"n": []}}"#, "list of values"),
        (r#"{"command": ["a"], "param": {"n": ""}}"#, "list of values"),
        (r#"{"command": ["a"], "param": {"n": "1-3,all"}}"#, "`all` is not a range"),
        (r#"{"command": ["a"], "send": {"../b": ""}}"#, "not a path below"),
        (r#"{"command": ["a"], "resource": {"a=b": 1}}"#, "cannot name a resource"),
        (r#"{"command": ["a"], "max_running": 0}"#, "`max_running` is 0"),
        (r#"{"tasks": [{"name": "a", "command": ["a"], "after": ["b"]}]}"#, "no such task"),
        (
            r#"{"tasks": [{"name": "a", "command": ["a"]}, {"name": "a", "command": ["a"]}]}"#,
            "two tasks",
        ),
        (
            r#"{"tasks": [{"name": "a", "command": ["a"], "after": ["b"]},
                    {"name": "b", "command": ["a"], "after": ["c"]},
                    {"name": "c", "command": ["a"], "after": ["b"]}]}"#,
            "cycle: `b` after `c` after `b`",
        ),
        (r#"{"command": ["a"], "array": "1-2", "env": {"A": "{seed}"}}"#, "no placeholder `seed`"),
        (r#"{"command": ["a"], "array": "1-2", "cwd": "/{indx}"}"#, "did you mean `{index}`"),
        (r#"{"command": ["a"], "array": "1-2", "cwd": "{index}"}"#, "absolute"),
        (r#"{"command": ["a"], "each_line": ["/a", "b"], "cwd": "{line}"}"#, "`b` for task 1"),
        (r#"{"command": ["a"], "fetch": ["../*.txt"]}"#, "not a path below"),
        (r#"{"command": ["a"], "send_each": ["{line}"]}"#, "only a sweep"),
        (r#"{"command": ["a"], "array": "1", "send_each": ["{index}"]}"#, "nothing for `1`"),
        (r#"{"command": ["a"], "array": "1-2000000", "send_each": ["{index}"]}"#, "at most"),
        (r#"{"command": ["a"], "files": {"/b": ""}}"#, "not a path below"),
        (
            r#"{"command": ["a"], "array": "1", "send": {"1": "x"}, "send_each": ["{index}"],
                "files": {"1": "y"}}"#,
            "two different files",
        ),
        (r#"{"array": "1-2", "tasks": [{"name": "a", "command": ["a"]}]}"#, "no task of the graph"),
        (
            r#"{"each_line": ["x"], "tasks": [{"name": "a-{line}", "command": ["a"]},
                    {"name": "b", "command": ["b", "{line}"]}]}"#,
            "as in `b-{line}`",
        ),
        (
            r#"{"tasks": [{"name": "{line}", "command": ["a"], "each_line": ["x", "x"]}]}"#,
            "two of its tasks would be named `x`",
        ),
        (
            r#"{"tasks": [{"name": "a", "command": ["sh", "-c", "{line}"], "each_line": ["x"]}]}"#,
            "as code",
        ),
        (r#"{"tasks": [{"name": "a", "command": ["a"], "array": "1-99999999"}]}"#, "at most"),
        (
            r#"{"tasks": [{"name": "a", "command": ["a"], "array": "1-9999"},
                    {"name": "b", "command": ["a"], "array": "0-9999", "after": ["a"]}]}"#,
            "one task between",
        ),
        (r#"{"command": ["a"], "each_line": ["a", "../b"], "fetch": ["{line}"]}"#, "fetch `../b`"),
        (r#"{"command": ["a"], "each_row": [{"d": ""}], "fetch": ["{d}/etc"]}"#, "fetch `/etc`"),
        (
            r#"{"command": ["a"], "param": {"n": "1-3", "d": "x,.", "m": "p,q"}, "fetch": [".{d}/{m}"]}"#,
            "task 2 would fetch `../p`",
        ),
        (r#"{"command": ["sh", "-c", "{line}"], "each_line": ["1", "nan"]}"#, "as code"),
        ("echo hi", "JSON object"),
    ] {
        let error = spec(request).unwrap_err();
        assert_eq!(error.code, ErrorCode::Invalid);
        assert!(error.message.contains(cause), "{request}: {error}");
    }
}

#[test]
fn a_list_past_its_limit_is_refused_from_its_stated_length_alone() {
    for (field, limit) in [
        ("each_line", limits::LISTED_TASKS),
        ("each_row", limits::LISTED_TASKS),
        ("each_args", limits::LISTED_TASKS),
        ("payloads", limits::LISTED_TASKS),
        ("tasks", limits::GRAPH_TASKS),
        ("after", limits::AFTER_JOBS),
    ] {
        let name = rmp_serde::to_vec(field).unwrap();
        let request = [&[0x81], &name[..], &[0xdd], &(limit as u32 + 1).to_be_bytes()].concat();
        let error = Encoding::MessagePack.decode::<Submit>(&request).unwrap_err();
        assert!(error.message.contains(&format!("at most {limit}")), "{field}: {error}");
    }
    let after = |count| format!(r#"{{"command": ["a"], "after": {:?}}}"#, vec![1; count]);
    assert!(spec(&after(limits::AFTER_JOBS)).is_ok());
    assert!(spec(&after(limits::AFTER_JOBS + 1)).unwrap_err().message.contains("at most"));
}

#[test]
fn the_submitters_folder_keeps_its_braces() {
    let folder = |fields: &str| {
        let request = format!(r#"{{"command": ["a"], {fields}}}"#);
        let mut submit: Submit = Encoding::Json.decode(request.as_bytes()).unwrap();
        submit.start_from("/{index}/{x}");
        let spec = submit.into_spec().unwrap();
        let Body::Command(command) = &spec.template.body else { unreachable!() };
        command.cwd.as_ref().map(|cwd| placeholder::fill(cwd, &spec.inputs.get(0), command.filling))
    };
    for (fields, expected) in [
        (r#""retries": 0"#, Some("/{index}/{x}")),
        (r#""array": "3""#, Some("/{index}/{x}")),
        (r#""array": "3", "cwd": "./run/{index}""#, Some("/{index}/{x}/run/3")),
        (r#""each_line": ["a"], "cwd": "{line}""#, Some("/{index}/{x}/a")),
        (r#""each_line": ["/a"], "cwd": "{line}/b""#, Some("/a/b")),
        (r#""param": {"x": "/a,/b"}, "cwd": "{x}""#, Some("/a")),
        (r#""fetch": ["out"]"#, None),
    ] {
        assert_eq!(folder(fields).as_deref(), expected, "{fields}");
    }
}

/// Fills in `argument` for each task of a sweep, whose fields are given as JSON.
fn arguments(argument: &str, sweep: &str) -> Vec<String> {
    let spec = spec(&format!(r#"{{"command": ["sh", "-c", "", "{argument}"], {sweep}}}"#)).unwrap();
    let dealt = spec.inputs.slice(0..spec.inputs.count(), usize::MAX);
    (0..dealt.count())
        .map(|ordinal| placeholder::fill(argument, &dealt.get(ordinal), spec.filling()))
        .collect()
}

#[test]
fn each_kind_of_sweep_gives_its_tasks_in_order() {
    assert_eq!(
        arguments("{index}", r#""array": "20-31:5, 3,7-8""#),
        ["3", "7", "8", "20", "25", "30"]
    );
    let rows = r#""each_row": [{"a": "x\"{b}", "b": null}, {"b": [1], "a": 2.50}]"#;
    assert_eq!(arguments("{a}/{b}", rows), ["x\"{b}/", "2.50/[1]"]);
    let product = r#""each_line": ["p", "q"], "param": {"z": [0.1], "n": "1-2"}"#;
    assert_eq!(arguments("{line}{z}{n}", product), ["p0.11", "p0.12", "q0.11", "q0.12"]);
}

#[test]
fn a_parameter_in_text_is_ranges_only_if_it_is_whole_numbers_with_a_dash() {
    for (text, values) in [
        ("1-5:2,20", &["1", "3", "5", "20"][..]),
        ("08-10", &["08", "09", "10"]),
        ("7, 3", &["7", "3"]),
        ("-1,1e-5", &["-1", "1e-5"]),
        ("2024-01-05", &["2024-01-05"]),
        ("2024-11,2024-12", &["2024-11", "2024-12"]),
    ] {
        assert_eq!(arguments("{n}", &format!(r#""param": {{"n": "{text}"}}"#)), values);
    }
}

#[test]
fn ranges_of_parameters_and_a_retry_of_steps_take_no_room() {
    let inputs = |sweep| spec(&format!(r#"{{"command": ["a"], {sweep}}}"#)).unwrap().inputs;
    let product = inputs(r#""param": {"a": "1-50000000", "b": "0-1"}"#);
    assert_eq!(product.get(99_999_999).text(), Some(r#"{"a":50000000,"b":1}"#));
    assert!(
        product.bytes() < 100 && inputs(r#""array": "0-5000:5""#).select(7..1000).bytes() < 100
    );
}

#[test]
fn any_selection_keeps_its_indices_and_values() {
    let sweeps = [r#""array": "1-9,20-90:7,200""#, r#""param": {"a": "1-5", "b": "1-4"}"#];
    for (sweep, mask) in sweeps
        .iter()
        .flat_map(|sweep| (1..500u32).map(move |mask| (sweep, mask.wrapping_mul(2_654_435_761))))
    {
        let all = spec(&format!(r#"{{"command": ["a"], {sweep}}}"#)).unwrap().inputs;
        let chosen: Vec<_> = (0..all.count()).filter(|ordinal| mask >> ordinal & 1 == 1).collect();
        let some = all.select(chosen.iter().copied());
        for ordinal in 0..all.count() {
            let place = chosen.binary_search(&ordinal).ok().map(|place| place as u32);
            assert_eq!(some.ordinal_of(all.index(ordinal)), place);
            assert!(place.is_none_or(|place| some.get(place) == all.get(ordinal)));
        }
    }
}

fn command_of(spec: &JobSpec, ordinal: u32) -> crate::Command {
    let Body::Command(command) = &spec.template_to_run(ordinal).body else { unreachable!() };
    command.clone()
}

#[test]
fn a_swept_task_follows_its_own_partner_those_that_agree_with_it_or_all() {
    let spec = spec(
        r#"{"each_row": [{"s": "x"}, {"s": "y*"}], "tasks": [
            {"name": "index", "command": ["echo", "{other}"]},
            {"name": "align-{s}", "command": ["a", "{s}"], "after": ["index"], "outputs": ["{s}.*"]},
            {"name": "call-{s}-{c}", "command": ["a"], "param": {"c": "1-2"}, "after": ["align-{s}"]},
            {"name": "join-{s}", "command": ["a"], "after": ["call-{s}-{c}"], "fetch": ["{s}"]},
            {"name": "one", "command": ["a"], "array": "4-5", "after": ["join-{s}"]},
            {"name": "two", "command": ["a"], "array": "4-5", "after": ["one"]},
            {"name": "end", "command": ["a"], "after": ["two", "align-x"]}]}"#,
    )
    .unwrap();
    let name = |ordinal: u32| spec.inputs.get(ordinal).text().unwrap().to_owned();
    let edges = (0..).zip(&spec.graph).map(|(ordinal, vertex)| {
        let children: Vec<_> = vertex.needed_by.iter().map(|child| name(*child)).collect();
        format!("{}: {}", name(ordinal), children.join(" "))
    });
    let expected = [
        "index: align-x align-y*",
        "align-x: call-x-1 call-x-2 end",
        "align-y*: call-y*-1 call-y*-2",
        "call-x-1: join-x",
        "call-x-2: join-x",
        "call-y*-1: join-y*",
        "call-y*-2: join-y*",
        "join-x: one-4 one-5",
        "join-y*: one-4 one-5",
        "one-4: two-4",
        "one-5: two-5",
        "two-4: end",
        "two-5: end",
        "end: ",
    ];
    assert_eq!(edges.collect::<Vec<_>>(), expected);
    assert_eq!(command_of(&spec, 0).argv, ["echo", "{other}"]);
    assert_eq!(command_of(&spec, 2).argv, ["a", "y*"]);
    assert_eq!(command_of(&spec, 2).outputs, ["y[*].*"]);
    assert_eq!(command_of(&spec, 8).fetch, ["y[*]"]);
}

#[test]
fn the_limit_on_sent_files_is_for_one_task() {
    let files: Vec<_> = (1..=1500).map(|index| format!(r#""{index}": "x""#)).collect();
    let job = |fields: &str| {
        spec(&format!(r#"{{"command": ["a"], "files": {{{}}}, {fields}}}"#, files.join(",")))
    };
    let spec = job(r#""array": "1-1500", "send_each": ["{index}"], "send": {"all": ""}"#).unwrap();
    let paths: Vec<_> = command_of(&spec, 1499).send.into_iter().map(|file| file.path).collect();
    assert_eq!(paths, ["all", "1500"]);
    let all: Vec<_> = (1..=1001).map(|index| index.to_string()).collect();
    let refusal = job(&format!(r#""array": "1", "send_each": {all:?}"#)).unwrap_err();
    assert!(refusal.message.contains("over 1000 files"), "{refusal}");
}

#[test]
fn a_value_that_names_a_file_outside_the_folder_is_made_relative() {
    let wanted = |fields: &str| {
        let request = format!(r#"{{"command": ["a", "{{f}}", "/in/{{f}}"], {fields}}}"#);
        let mut submit: Submit = Encoding::Json.decode(request.as_bytes()).unwrap();
        let wanted = submit.want_files()?.into_iter();
        Ok::<Vec<_>, ApiError>(
            wanted.map(|it| format!("{} < {}", it.key, it.source.name)).collect(),
        )
    };
    for sweep in [
        r#""each_row": [{"f": "/d/a"}, {"f": "../b"}, {"f": ""}]"#,
        r#""param": {"f": ["/d/a", "../b"]}"#,
        r#""param": {"f": "/d/a, ../b"}"#,
    ] {
        let paths = wanted(&format!(r#""send_each": ["{{f}}"], {sweep}"#)).unwrap();
        assert_eq!(paths, ["b < ../b", "d/a < /d/a"]);
    }
    for (fields, cause) in [
        (r#""send_each": ["/in/{f}"], "param": {"f": "a"}"#, "arrives as `{f}`"),
        (r#""send_each": ["{f}/*"], "param": {"f": [""]}"#, "a value is empty"),
    ] {
        assert!(wanted(fields).unwrap_err().message.contains(cause), "{fields}");
    }
}
