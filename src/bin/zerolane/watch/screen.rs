//! `zerolane monitor` on a terminal.

use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};
use ratatui::{DefaultTerminal, Frame};
use zerolane::pipeline::interrupt;
use zerolane::printable;

use super::table::{self, HEADINGS};
use super::topics::{Topic, Tracker};

/// On a narrow screen, columns go in this order. The details below the table repeat most of them.
const DISPENSABLE: [usize; 7] = [6, 11, 5, 1, 2, 3, 10];

struct View {
    topics: Vec<Topic>,
    remarks: Vec<String>,
    selection: TableState,
    scroll: u16,
}

pub fn run(tracker: Tracker, interval: Duration) -> Result<()> {
    let outcome = watch(&mut ratatui::try_init()?, tracker, interval);
    let _ = ratatui::try_restore();
    outcome
}

fn watch(terminal: &mut DefaultTerminal, mut tracker: Tracker, interval: Duration) -> Result<()> {
    let mut view =
        View { topics: Vec::new(), remarks: Vec::new(), selection: TableState::default(), scroll: 0 };
    let (mut due, mut changed) = (Instant::now(), true);
    while !interrupt::requested() {
        if due <= Instant::now() {
            view.update(&mut tracker)?;
            (due, changed) = (Instant::now() + interval, true);
        }
        if changed {
            terminal.draw(|frame| view.draw(frame))?;
        }
        changed = event::poll(due.saturating_duration_since(Instant::now()).min(interrupt::SLICE))?;
        let Some(Event::Key(key)) = changed.then(event::read).transpose()? else { continue };
        let scroll = std::mem::take(&mut view.scroll);
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => break,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
            KeyCode::Down | KeyCode::Char('j') => view.selection.select_next(),
            KeyCode::Up | KeyCode::Char('k') => view.selection.select_previous(),
            KeyCode::Home => view.selection.select_first(),
            KeyCode::End => view.selection.select_last(),
            KeyCode::PageDown => view.scroll = scroll.saturating_add(5),
            KeyCode::PageUp => view.scroll = scroll.saturating_sub(5),
            _ => view.scroll = scroll,
        }
    }
    Ok(())
}

impl View {
    fn selected(&self) -> Option<&Topic> {
        self.topics.get(self.selection.selected()?)
    }

    /// The selection stays with its topic.
    fn update(&mut self, tracker: &mut Tracker) -> Result<()> {
        let topics = tracker.update()?;
        let same = |topic: &Topic| {
            self.selected().is_some_and(|old| (old.domain, &old.topic) == (topic.domain, &topic.topic))
        };
        self.selection.select(topics.iter().position(same).or(self.selection.selected()).or(Some(0)));
        (self.remarks, self.topics) = (tracker.remarks(&topics), topics);
        Ok(())
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let listed = (self.topics.len() + 1).min(usize::from(frame.area().height) * 3 / 5) as u16;
        let parts = [Constraint::Length(listed + 1), Constraint::Fill(1), Constraint::Length(1)];
        let [above, below, keys] = frame.area().layout(&Layout::vertical(parts));

        let rows: Vec<_> = self.topics.iter().map(table::topic_row).collect();
        let (mut widths, room) = (table::widths(&rows), usize::from(above.width));
        (widths[0], widths[1]) = (widths[0].min(room / 3), widths[1].min(24));
        let mut columns: Vec<_> = (0..HEADINGS.len()).collect();
        for dispensable in DISPENSABLE {
            if columns.iter().map(|&column| widths[column] + 2).sum::<usize>() > room + 2 {
                columns.retain(|&column| column != dispensable);
            }
        }
        let rows = rows.iter().zip(&self.topics).map(|(row, topic)| {
            let troubled = table::endpoint_lines(topic).iter().any(|(_, trouble)| *trouble);
            Row::new(columns.iter().map(|&column| row[column].clone())).style(style(troubled))
        });
        let list = Table::new(rows, columns.iter().map(|&column| widths[column] as u16))
            .header(Row::new(columns.iter().map(|&column| HEADINGS[column])).bold())
            .column_spacing(2)
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(list, above, &mut self.selection);

        let mut lines = self.selected().map(table::endpoint_lines).unwrap_or_default();
        lines.extend(self.remarks.iter().map(|remark| (printable(remark), true)));
        self.scroll = self.scroll.min(lines.len().saturating_sub(1) as u16);
        let title = self.selected().map(|topic| printable(&format!(" {} {} ", topic.topic, topic.r#type)));
        let lines: Vec<_> =
            lines.into_iter().map(|(line, trouble)| Line::styled(line, style(trouble))).collect();
        let details = Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((self.scroll, 0));
        frame.render_widget(
            details.block(Block::new().borders(Borders::TOP).title(title.unwrap_or_default())),
            below,
        );
        frame.render_widget(Line::from("↑↓ topic   PgUp PgDn details   q quit").dim(), keys);
    }
}

fn style(trouble: bool) -> Style {
    if trouble { Style::new().yellow() } else { Style::new() }
}
