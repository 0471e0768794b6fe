//! Counts of what happened in runs, which show that the seeds reach the rare paths.

use std::{fmt, iter};

use dunlin_protocol::{Artifact, Ending, TaskResult};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub results: u64,
    /// Starts of a task whose earlier node had been lost or cut off.
    pub reruns: u64,
    /// Tasks whose result says that they were lost.
    pub lost: u64,
    pub takeovers: u64,
    pub checkpoints: u64,
    /// Times that compaction copied what was still wanted of old entries to the end of the journal.
    #[serde(rename = "carries")]
    pub relocations: u64,
    /// Tasks that stayed with a node that came back, because its attempt had run for longer.
    pub regained: u64,
    /// Results with the value of a call.
    pub values: u64,
    /// Results with files.
    pub files: u64,
    /// Results of tasks that a model helped to place.
    pub learned: u64,
    /// Copies of objects that reached a node or the durable store.
    pub copies: u64,
    /// Tasks of graphs that ran again because their outputs were lost.
    pub remade: u64,
    /// Times that a client submitted its calls again because a value was lost.
    pub resubmissions: u64,
    /// Calls that began before the journal had the value that they take.
    pub chained: u64,
    /// Calls that lent their CPUs while they waited for calls of their own.
    pub loans: u64,
    /// Results that a client had before the journal did.
    pub early: u64,
    pub head_starts: u64,
    /// Jobs with a head start that a node gave to a successor.
    pub given: u64,
    /// Records with the results of several calls.
    pub streaks: u64,
    /// Starts of tasks that run on several nodes.
    pub gangs: u64,
    /// Those of them that lost a node or were cancelled.
    pub broken_gangs: u64,
    /// Runs that were stopped because of their nodes' time limits.
    pub cut_short: u64,
}

impl Tally {
    pub(super) fn count_result(&mut self, result: &TaskResult) {
        self.results += 1;
        self.values += u64::from(matches!(result.exit.artifact, Artifact::Value(_)));
        self.files += u64::from(matches!(result.exit.artifact, Artifact::Files(_)));
        self.learned += u64::from(result.path.iter().any(|step| step.scored.is_some()));
        self.lost += u64::from(result.exit.ending == Ending::Lost);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { results, reruns, lost, takeovers, checkpoints, relocations, .. } = self;
        let Self { regained, values, files, learned, .. } = self;
        let Self { copies, remade, resubmissions, chained, loans, early, .. } = self;
        let Self { head_starts, given, streaks, gangs, broken_gangs, cut_short, .. } = self;
        write!(
            f,
            "{results} results ({values} values, {files} sets of files, {learned} placed by a model), \
             {reruns} reruns after a loss, {regained} tasks regained, {lost} tasks reported lost, \
             {takeovers} takeovers, {checkpoints} checkpoints, {relocations} carries, \
             {copies} copies of objects, {remade} tasks run again for lost outputs, \
             {resubmissions} resubmissions for lost values, {chained} chained calls, \
             {loans} loans of CPUs, {early} results given early, {head_starts} head starts, \
             {given} jobs given to a successor, {streaks} streaks, {gangs} gangs \
             ({broken_gangs} broken up), {cut_short} runs stopped by a time limit"
        )
    }
}

impl iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, next| Self {
            results: sum.results + next.results,
            reruns: sum.reruns + next.reruns,
            lost: sum.lost + next.lost,
            takeovers: sum.takeovers + next.takeovers,
            checkpoints: sum.checkpoints + next.checkpoints,
            relocations: sum.relocations + next.relocations,
            regained: sum.regained + next.regained,
            values: sum.values + next.values,
            files: sum.files + next.files,
            learned: sum.learned + next.learned,
            copies: sum.copies + next.copies,
            remade: sum.remade + next.remade,
            resubmissions: sum.resubmissions + next.resubmissions,
            chained: sum.chained + next.chained,
            loans: sum.loans + next.loans,
            early: sum.early + next.early,
            head_starts: sum.head_starts + next.head_starts,
            given: sum.given + next.given,
            streaks: sum.streaks + next.streaks,
            gangs: sum.gangs + next.gangs,
            broken_gangs: sum.broken_gangs + next.broken_gangs,
            cut_short: sum.cut_short + next.cut_short,
        })
    }
}
