//! The two ends of the stand-in for ssh with which a gang's leader starts commands on its other nodes.
//!
//! Each use of it is a *session*, with a tunnel of its own through the controller. A member always waits
//! for its next session, and the leader's processes number theirs by making files. The commands are the
//! member's children, so they end when it does.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use dunlin_client::{Client, Patience};
use dunlin_executor::supervisor::NODE_FILE;
use dunlin_objects::GANG;
use futures_util::{SinkExt, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_util::bytes::{Buf, Bytes};
use tokio_util::codec::{BytesCodec, Framed, FramedRead, LengthDelimitedCodec};

use crate::signals::SIGNALLED;

/// The leader sends the command, and then its standard input, which an empty frame ends. Each of the
/// member's frames begins with one of these.
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const EXIT: u8 = 3;

type Session = Framed<UnixStream, LengthDelimitedCodec>;

/// What the executor has said in [`GANG`].
struct Address {
    pipes: String,
    rank: usize,
    agent: PathBuf,
}

impl Address {
    fn find() -> Result<Self> {
        let text = env::var(GANG).context("this works only in a task that has several --nodes")?;
        let [pipes, rank, agent] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            bail!("{GANG} has been changed")
        };
        Ok(Self { pipes: pipes.into(), rank: rank.parse()?, agent: agent.into() })
    }

    /// Opens this process's end of a session with the member that has this rank.
    fn open(&self, client: &Client, rank: usize, number: u64) -> io::Result<Session> {
        let [mut outward, mut inward] =
            ["down", "up"].map(|way| format!("{}-{rank}-{number}-{way}", self.pipes));
        if self.rank > 0 {
            std::mem::swap(&mut outward, &mut inward);
        }
        let ((ours, tunnelled), client) = (UnixStream::pair()?, client.clone());
        tokio::spawn(
            async move { client.tunnel(tunnelled, outward, inward, Patience::Endless).await },
        );
        Ok(Framed::new(ours, LengthDelimitedCodec::new()))
    }
}

/// Serves sessions until this process is ended.
pub async fn run_member() -> Result<()> {
    let address = Address::find()?;
    let client = Client::through_agent(address.agent.clone()).await?;
    for number in 0.. {
        let mut session = address.open(&client, address.rank, number)?;
        if let Some(Ok(line)) = session.next().await {
            tokio::spawn(serve(line.freeze(), session));
        }
    }
    Ok(())
}

async fn serve(line: Bytes, session: Session) -> io::Result<()> {
    let (mut replies, mut requests) = session.split();
    let mut child = Command::from(shell(OsStr::from_bytes(&line)));
    let mut child =
        child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut stdin = child.stdin.take();
    let feeding = tokio::spawn(async move {
        while let Some(Ok(bytes)) = requests.next().await {
            if let Some(pipe) = &mut stdin
                && (bytes.is_empty() || pipe.write_all(&bytes).await.is_err())
            {
                stdin = None;
            }
        }
    });
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are pipes");
    replies.send_all(&mut stream::select(tagged(STDOUT, stdout), tagged(STDERR, stderr))).await?;
    let status = child.wait().await?;
    let code = status.code().unwrap_or_else(|| i32::from(SIGNALLED) + status.signal().unwrap_or(0));
    replies.send(vec![EXIT, code as u8].into()).await?;
    Ok(feeding.await?)
}

fn tagged(tag: u8, pipe: impl AsyncRead) -> impl stream::Stream<Item = io::Result<Bytes>> {
    FramedRead::new(pipe, BytesCodec::new())
        .map(move |bytes| Ok([&[tag], &bytes?[..]].concat().into()))
}

/// `words` are any options for ssh, which are ignored, a node, and a command for that node's shell.
pub async fn run_remote_shell(words: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let mut words = words.skip_while(|word| word.as_bytes().starts_with(b"-"));
    let node = words.next().context("give a node and a command")?;
    let line = words.collect::<Vec<_>>().join(OsStr::new(" "));
    let address = Address::find()?;
    let node_file = PathBuf::from(
        env::var_os(NODE_FILE)
            .filter(|_| address.rank == 0)
            .context("only the first node can reach the others")?,
    );
    let nodes = fs::read_to_string(&node_file)?;
    let mut nodes: Vec<_> = nodes.lines().collect();
    nodes.dedup();
    let rank = nodes.iter().position(|name| *name == node);
    let rank =
        rank.with_context(|| format!("{} is not one of this task's nodes", node.display()))?;
    if rank == 0 {
        return Err(shell(&line).exec().into());
    }
    let client = Client::through_agent(address.agent.clone()).await?;
    let (mut requests, mut replies) =
        address.open(&client, rank, next_session(&node_file, rank)?)?.split();
    requests.send(Bytes::copy_from_slice(line.as_bytes())).await?;
    tokio::spawn(async move {
        let mut stdin = read_stdin();
        while let Some(bytes) = stdin.recv().await
            && requests.send(bytes).await.is_ok()
        {}
    });
    while let Some(frame) = replies.next().await {
        let mut frame = frame?;
        match frame.try_get_u8()? {
            STDOUT => io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())?,
            STDERR => io::stderr().write_all(&frame)?,
            _ => return Ok(frame.try_get_u8()?.into()),
        }
    }
    bail!("{} could not start the command", node.display())
}

fn shell(line: &OsStr) -> std::process::Command {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.arg("-c").arg(line);
    shell
}

/// Takes the first number that no other process of the leader has taken for this member.
fn next_session(node_file: &Path, rank: usize) -> io::Result<u64> {
    let take = |number| {
        File::create_new(node_file.with_file_name(format!("session-{rank}-{number}")))
            .map(|_| number)
    };
    (0..)
        .map(take)
        .find(|taken| !taken.as_ref().is_err_and(|it| it.kind() == ErrorKind::AlreadyExists))
        .expect("the numbers do not end")
}

/// The last piece is empty.
fn read_stdin() -> mpsc::Receiver<Bytes> {
    let (pieces, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = io::stdin().read(&mut buffer).unwrap_or(0);
            if pieces.blocking_send(Bytes::copy_from_slice(&buffer[..length])).is_err()
                || length == 0
            {
                return;
            }
        }
    });
    receiver
}
