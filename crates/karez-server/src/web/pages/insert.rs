//! Adds lines to a YAML file as a person would, and changes nothing else in it.

use karez_core::{Error, Result};
use karez_scheduler::config::{self, Outline};

/// Plain where that can only be read as text, and else quoted.
pub fn scalar(text: &str) -> String {
    let is_word =
        text.starts_with(|c: char| c.is_alphabetic()) && text.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    let is_keyword =
        ["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&text.to_lowercase().as_str());
    if is_word && !is_keyword { text.to_owned() } else { serde_json::json!(text).to_string() }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Puts `entry` last in the mapping at `path`. Each step is a key, and lines to put under it if it has to be made.
pub fn insert(text: &str, path: &[(&str, Vec<String>)], entry: &[String]) -> Result<String> {
    let outline: Outline = config::parse(text)?;
    let (mut parent, mut depth) = (&outline, 0);
    while let Some(child) = path.get(depth).and_then(|(key, _)| parent.child(key)) {
        (parent, depth) = (child, depth + 1);
    }
    let mut lines: Vec<String> = text.split_inclusive('\n').map(str::to_owned).collect();
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    lines.last_mut().filter(|last| !last.ends_with('\n')).into_iter().for_each(|last| last.push_str(newline));
    let own_indent = parent.column.saturating_sub(1);
    let mut indent =
        parent.children.first().map_or(if depth == 0 { 0 } else { own_indent + 2 }, |(_, child)| child.column - 1);
    let mut end = lines.len();
    if depth > 0 {
        let head = &mut lines[parent.line - 1];
        let value = head
            .split_once(':')
            .map_or("", |(_, value)| value)
            .split(" #")
            .next()
            .unwrap_or_default()
            .trim()
            .to_owned();
        if indent_of(head) != own_indent || !matches!(value.as_str(), "" | "{}") {
            return Err(Error::invalid(format!(
                "line {} of karez.yaml is not written as an indented block",
                parent.line
            ))
            .with_fix("add the task to the file by hand"));
        }
        *head = head.replacen(" {}", "", usize::from(!value.is_empty()));
        let is_inside = |line: &String| !line.trim().is_empty() && indent_of(line) > own_indent;
        let is_filler = |line: &String| line.trim().is_empty() || line.trim_start().starts_with('#');
        let block = lines[parent.line..].iter().take_while(|line| is_inside(line) || is_filler(line)).count();
        end = parent.line + lines[parent.line..][..block].iter().rposition(is_inside).map_or(0, |last| last + 1);
    }
    let mut added = Vec::new();
    for (key, settings) in &path[depth..] {
        added.push(format!("{:indent$}{}:{newline}", "", scalar(key)));
        indent += 2;
        added.extend(settings.iter().map(|line| format!("{:indent$}{line}{newline}", "")));
    }
    added.extend(entry.iter().map(|line| format!("{:indent$}{line}{newline}", "")));
    lines.splice(end..end, added);
    Ok(lines.concat())
}
