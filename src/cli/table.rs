//! Aligned columns for a terminal.

use std::fmt;

use serde_json::Value;

use super::terminal::Escaped;

pub struct Table {
    /// The headings first.
    rows: Vec<Vec<String>>,
    /// For each column: it holds a number, and is aligned to the right.
    is_numeric: Vec<bool>,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let headings: Vec<_> = headings
            .into_iter()
            .map(|heading| heading.as_ref().to_uppercase())
            .collect();
        Self {
            is_numeric: vec![false; headings.len()],
            rows: vec![headings],
        }
    }

    /// For a column of numbers that come as text, with a unit.
    pub fn align_right(&mut self, column: usize) {
        self.is_numeric[column] = true;
    }

    pub fn add<'a>(&mut self, cells: impl IntoIterator<Item = &'a Value>) {
        let cells = cells
            .into_iter()
            .zip(&mut self.is_numeric)
            .map(|(cell, is_numeric)| {
                *is_numeric |= cell.is_number();
                cell_text(cell)
            });
        self.rows.push(cells.collect());
    }
}

/// Safe for a terminal, and on one line.
pub fn cell_text(cell: &Value) -> String {
    match cell {
        Value::Null => "-".into(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::String(text) => Escaped::line(text).to_string(),
        other => Escaped::line(&other.to_string()).to_string(),
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width_of = |column: usize| {
            self.rows
                .iter()
                .filter_map(|row| Some(row.get(column)?.chars().count()))
                .max()
        };
        let widths: Vec<_> = (0..self.is_numeric.len()).filter_map(width_of).collect();
        for row in &self.rows {
            let cells =
                row.iter()
                    .zip(&widths)
                    .zip(&self.is_numeric)
                    .map(|((cell, width), is_numeric)| {
                        if *is_numeric {
                            format!("{cell:>width$}")
                        } else {
                            format!("{cell:<width$}")
                        }
                    });
            writeln!(
                formatter,
                "{}",
                cells.collect::<Vec<_>>().join("  ").trim_end()
            )?;
        }
        Ok(())
    }
}
