//! The two quoting styles of `arguments` and `environment`.

type Words = Result<Vec<String>, String>;

fn is_blank(c: char) -> bool {
    c.is_ascii_whitespace()
}

pub fn arguments(text: &str) -> Words {
    if let Some(quoted) = text.strip_prefix('"') {
        return new_style(quoted);
    }
    if text.replace("\\\"", "").contains('"') {
        return Err("a double quote does not group words here; put the whole value in double \
                    quotes and the group in single ones, as in \"one 'two words'\""
            .into());
    }
    Ok(text.split_ascii_whitespace().map(|word| word.replace("\\\"", "\"")).collect())
}

/// Names with their values, in order.
pub fn environment(text: &str) -> Result<Vec<(String, String)>, String> {
    let entries = match text.strip_prefix('"') {
        Some(quoted) => new_style(quoted)?,
        None => {
            let entries = text.split([';', '\n']).map(str::trim_start);
            entries.filter(|entry| !entry.is_empty()).map(String::from).collect()
        }
    };
    let split = |entry: &String| match entry.split_once('=') {
        Some((name, value)) if !name.trim_end().is_empty() => {
            Ok((name.trim_end().to_owned(), value.to_owned()))
        }
        _ => Err(format!(
            "{} is not NAME=value; write a value with blanks as \"NAME='two words'\"",
            crate::htcondor::config::quoted(entry)
        )),
    };
    entries.iter().map(split).collect()
}

/// Splits what follows the opening double quote.
fn new_style(text: &str) -> Words {
    let (mut words, mut word, mut grouped) = (Vec::new(), None::<String>, false);
    let mut chars = text.chars().peekable();
    loop {
        match chars.next().ok_or("the closing double quote is missing")? {
            '"' if chars.next_if_eq(&'"').is_none() => break,
            '\'' if !grouped || chars.next_if_eq(&'\'').is_none() => {
                grouped = !grouped;
                word.get_or_insert_default();
            }
            c if is_blank(c) && !grouped => words.extend(word.take()),
            c => word.get_or_insert_default().push(c),
        }
    }
    if !chars.all(is_blank) {
        return Err("text follows the closing double quote; group words with single quotes, \
                    and write \"\" for a double quote"
            .into());
    }
    if grouped {
        return Err("a single quote is not closed; inside a group, write '' for one".into());
    }
    words.extend(word);
    Ok(words)
}
