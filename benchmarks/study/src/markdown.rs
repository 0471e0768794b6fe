//! Printing a table as Markdown.

use std::fmt::Display;

pub fn header(names: impl IntoIterator<Item: Display>) {
    let names: Vec<_> = names.into_iter().collect();
    row(&names);
    println!("|{}", "---|".repeat(names.len()));
}

pub fn row(cells: impl IntoIterator<Item: Display>) {
    println!("|{}", cells.into_iter().map(|cell| format!(" {cell} |")).collect::<String>());
}
