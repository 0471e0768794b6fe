//! A warm worker, with one function: `upper`. It needs nothing of Dunlin's but the protocol in
//! `docs/worker-protocol.md`.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;

fn main() -> io::Result<()> {
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let send = |kind: u8, body: &str| {
        let length = 1 + body.len() as u32;
        (&socket).write_all(&[&length.to_be_bytes()[..], &[kind], body.as_bytes()].concat())
    };
    send(b'H', "1")?;

    let (mut requests, mut length, mut function) = (BufReader::new(&socket), [0; 4], String::new());
    while requests.read_exact(&mut length).is_ok() {
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        requests.read_exact(&mut frame)?;
        match frame.split_first() {
            Some((b'C', arguments)) => match call(&function, arguments) {
                Ok(result) => send(b'R', &result)?,
                Err(error) => send(b'E', &error.to_string())?,
            },
            _ => function = String::from_utf8_lossy(&frame[1..]).into_owned(),
        }
    }
    Ok(())
}

fn call(function: &str, arguments: &[u8]) -> Result<String, Box<dyn std::error::Error>> {
    if function != "upper" {
        return Err(format!("there is no function {function:?}").into());
    }
    let (text,): (String,) = serde_json::from_slice(arguments)?;
    Ok(serde_json::to_string(&text.to_uppercase())?)
}
