//! The journal of one simulated cluster. Nothing is ever trimmed from it.

use dunlin_backlog::journal::{Entry, Record};
use dunlin_backlog::{Ledger, PartialPart, ProductPage, complete_product};
use dunlin_protocol::api::Products;
use dunlin_protocol::sites::PartPage;
use dunlin_protocol::{Position, TaskResult, Time, wire};

#[derive(Default)]
pub(super) struct Journal {
    entries: Vec<Entry>,
    /// The results in each entry.
    results: Vec<Vec<(Position, TaskResult)>>,
}

impl Journal {
    pub fn append(&mut self, entry: Entry) -> Position {
        let position = self.entries.len() as Position + 1;
        let results = entry.records.iter().filter_map(|record| match record {
            Record::Finished(result) => Some((position, result.clone())),
            _ => None,
        });
        self.results.push(results.collect());
        self.entries.push(entry);
        position
    }

    /// It passes through the stored format, so that every takeover tests that too.
    pub fn read(&self, position: Position) -> Entry {
        let bytes = wire::STORED.encode(&self.entries[position as usize - 1]);
        wire::STORED.decode(&bytes).expect("an entry that was encoded can be decoded")
    }

    /// Appends the takeover of a controller whose clock reads `date`.
    pub fn take_over(&mut self, date: Time) -> Ledger {
        let mut ledger = Ledger::default();
        (1..=self.entries.len() as Position)
            .for_each(|position| ledger.replay(position, self.read(position)));
        let takeover = ledger.takeover(date);
        ledger.replay(self.append(takeover.clone()), takeover);
        ledger
    }

    pub fn products(&self, ProductPage { product, tasks, next }: ProductPage) -> Products {
        let products = tasks.into_iter().filter_map(|(task, location)| {
            let results = &self.results[location.place.current as usize - 1];
            complete_product(
                task,
                product,
                &results.iter().find(|(_, it)| it.task == location.task)?.1.exit,
            )
        });
        Products { products: products.collect(), next }
    }

    pub fn complete(&self, mut part: PartialPart) -> PartPage {
        for place in part.entries.clone() {
            if !part.add(place, &self.results[place.current as usize - 1]) {
                break;
            }
        }
        part.into_page()
    }
}
