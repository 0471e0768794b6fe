//! The parsers that we wrote, fed with seeded mutations of good input. None may panic, and what they
//! accept must hold together. `FUZZ_ROUNDS` makes a longer run.

use dunlin_policy::Seed;
use dunlin_protocol::api::{Encoding, Submit};
use dunlin_protocol::{Body, JobSpec, placeholder, wire};
use dunlin_workload::Workload;
use rand::RngExt;
use rand::seq::IndexedRandom;

const AWKWARD: [&str; 20] = [
    "{",
    "}",
    "\"",
    ",",
    "-",
    ":",
    "\n",
    "\r",
    ";",
    "é",
    "\0",
    "0",
    "-1",
    "1e308",
    "NaN",
    "{line}",
    "[]",
    "null",
    "4294967295",
    "18446744073709551615",
];

fn fuzz(samples: &[&[u8]], parse: impl Fn(&[u8]) -> bool + std::panic::RefUnwindSafe) {
    let (rounds, mut accepted) =
        (std::env::var("FUZZ_ROUNDS").map_or(10_000, |text| text.parse().unwrap()), 0);
    for seed in 0..rounds {
        let random = &mut Seed(seed).stream("mutations");
        let mut input = samples.choose(random).unwrap().to_vec();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=input.len());
            let end = input.len().min(start + random.random_range(0..4));
            let other = samples.choose(random).unwrap();
            let patch = match random.random_range(0..4) {
                0 => vec![random.random()],
                1 => {
                    other[random.random_range(0..other.len())..].iter().take(12).copied().collect()
                }
                2 => Vec::new(),
                _ => AWKWARD.choose(random).unwrap().as_bytes().to_vec(),
            };
            input.splice(start..end, patch);
        }
        let outcome = std::panic::catch_unwind(|| parse(&input));
        accepted +=
            u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {}", input.escape_ascii())));
    }
    assert!(accepted > rounds / 100, "only {accepted} got past the first checks");
}

#[test]
fn submissions() {
    let json: [&[u8]; _] = [
        br#"{"command":["echo","{index}"],"array":"5-1000","cpus":0.5,"memory":"1.5G","timeout":"2m 3s"}"#,
        br#"{"command":["sh","-c","cat \"$1\"","sh","{line}"],"each_line":["a","b"],"retries":3,"retry_delay":1}"#,
        br#"{"command":["a","{n}{m}"],"each_row":[{"n":"x"},{"n":2}],"param":{"m":"1-9:2,12"},"after":"last"}"#,
        br#"{"tasks":[{"name":"a","command":["a"],"after":["b"]},{"name":"b","command":["b"],"gpus":1}]}"#,
        br#"{"pool":"p","function":"f","each_args":[[1],{"a":2}],"priority":-3,"key":"k"}"#,
    ];
    let packed = json
        .map(|json| Encoding::MessagePack.encode(&Encoding::Json.decode::<Submit>(json).unwrap()));
    let samples: Vec<_> = json.into_iter().chain(packed.iter().map(|bytes| &bytes[..])).collect();
    fuzz(&samples, |input| {
        let Ok(spec) = Encoding::of(input).decode(input).and_then(Submit::into_spec) else {
            return false;
        };
        assert_eq!(wire::STORED.decode::<JobSpec>(&wire::STORED.encode(&spec)).unwrap(), spec);
        for ordinal in [0, spec.inputs.count() - 1] {
            let input = spec.inputs.get(ordinal);
            assert_eq!(spec.inputs.ordinal_of(input.index), Some(ordinal));
            if let Body::Command(command) = &spec.template.body {
                command.argv.iter().for_each(|argument| {
                    drop(placeholder::fill(argument, &input, command.filling))
                });
            }
        }
        true
    });
}

#[test]
fn workloads() {
    let samples: [(&str, &[u8]); _] = [
        ("w.csv", b"arrival,duration,cpus,memory,job\n0,1.5,2,1G,a\n0.25,3,1,0,b\n"),
        ("w.swf", b"; note\n1 0 5 100 4 -1 -1 4 200 -1 1 1 1 1 1 1 -1 -1\n2 9 0 50 1 -1 -1 1 60 -1 1 1 1 1 1 1 -1 -1\n"),
        ("w.tr", b"0.5 2 1.5 1 2\n3 1 4 4\n"),
    ];
    for (name, sample) in samples {
        fuzz(&[sample], |input| {
            let Ok(workload) = Workload::parse(name, input) else { return false };
            assert!(workload.tasks().is_sorted_by_key(|task| task.at));
            assert!(
                workload.submissions().take(9).all(|submit| submit.request.into_spec().is_ok())
            );
            true
        });
    }
}
