//! The macro functions: `$ENV()`, `$INT()`, `$Fnx()` and the others.

use fish_printf::{Arg, ToArg, printf_c_locale};

use super::syntax::{is_name, outside_parentheses};
use super::{Diagnostic, quoted};
use crate::htcondor::classad::limits::BYTES_PER_STEP;
use crate::htcondor::classad::{Ad, Context, Expr, Side, SyntaxError, Value};

/// What a function needs from the expansion that calls it.
pub trait CallSite {
    /// The expanded value of the macro `name`, if it has one.
    fn value(&mut self, name: &str) -> Result<Option<String>, Diagnostic>;
    /// Records a reference to a macro that nothing defines.
    fn note_undefined(&mut self, name: &str);
    /// The value of an environment variable.
    fn variable(&self, name: &str) -> Option<&str>;
    /// Unix time.
    fn now(&self) -> i64;
    /// A random number that is the same each time this call is expanded.
    fn random(&self) -> u64;
    /// Charges the expansion's budget.
    fn spend(&mut self, bytes: usize) -> Result<(), Diagnostic>;
    /// An error that points at the call.
    fn error(&self, message: String) -> Diagnostic;
}

#[derive(Clone, Copy)]
pub enum MacroFunction<'a> {
    Env,
    Int,
    Real,
    String,
    Eval,
    Substr,
    Choice,
    RandomChoice,
    RandomInteger,
    Basename,
    /// Parts of a path, by the letters after `$F`.
    Path(&'a str),
}

impl<'a> MacroFunction<'a> {
    pub fn named(word: &'a str) -> Option<Self> {
        Some(match word.to_ascii_uppercase().as_str() {
            "ENV" => Self::Env,
            "INT" => Self::Int,
            "REAL" => Self::Real,
            "STRING" => Self::String,
            "EVAL" => Self::Eval,
            "SUBSTR" => Self::Substr,
            "CHOICE" => Self::Choice,
            "RANDOM_CHOICE" => Self::RandomChoice,
            "RANDOM_INTEGER" => Self::RandomInteger,
            "BASENAME" => Self::Basename,
            "DIRNAME" => Self::Path("p"),
            upper if upper.strip_prefix('F')?.chars().all(|c| "FPDNXBQAUW".contains(c)) => {
                Self::Path(&word[1..])
            }
            _ => return None,
        })
    }

    /// `body` is the text between the parentheses, with its references filled in.
    pub fn call(self, site: &mut dyn CallSite, body: &str) -> Result<String, Diagnostic> {
        let mut call = Arguments { site };
        let (first, rest) = match outside_parentheses(body, b',') {
            Some(comma) => (body[..comma].trim(), Some(&body[comma + 1..])),
            None => (body.trim(), None),
        };
        let format = rest.map(str::trim);
        let result = match self {
            Self::Env => {
                let (name, default) = body.split_once(':').unwrap_or((body, "UNDEFINED"));
                let value = call.site.variable(name.trim());
                value.unwrap_or(default).to_owned()
            }
            Self::Int => {
                let number = call.integer(first)?;
                call.format(format.unwrap_or("%d"), [number.to_arg(), (number as f64).to_arg()])?
            }
            Self::Real => {
                let number = call.number(first)?.1;
                call.format(format.unwrap_or("%.16G"), [number.to_arg()])?
            }
            Self::String => {
                let text = call.value_or_itself(first)?;
                let value = call.evaluate(&text)?.ok();
                let text = value.as_ref().and_then(Value::as_str).unwrap_or(&text);
                call.format(format.unwrap_or("%s"), [text.to_arg()])?
            }
            Self::Eval => {
                let text = call.value_or_itself(body.trim())?;
                let value = call.evaluate(&text)?.map_err(|why| {
                    call.site.error(format!("{} is not an expression: {why}", quoted(&text)))
                })?;
                value.to_text().map_or_else(|| value.to_string(), |text| text.to_string())
            }
            Self::Substr => call.substring(first, rest)?,
            Self::Choice => {
                let index = call.integer(first)?;
                let choices = call.list(rest.unwrap_or_default())?;
                let chosen = usize::try_from(index).ok().and_then(|index| choices.get(index));
                chosen.cloned().ok_or_else(|| {
                    let count = choices.len();
                    call.site
                        .error(format!("there is no choice {index} among {count}; the first is 0"))
                })?
            }
            Self::RandomChoice => {
                let mut choices = call.list(body)?;
                choices.swap_remove((call.site.random() % choices.len() as u64) as usize)
            }
            Self::RandomInteger => call.random_integer(body)?.to_string(),
            Self::Basename => {
                let name = path_parts("nx", &call.value_or_itself(first)?);
                format.and_then(|suffix| name.strip_suffix(suffix)).unwrap_or(&name).to_owned()
            }
            Self::Path(letters) => {
                let letters = letters.to_ascii_lowercase();
                let mut path = call.value_or_itself(body.trim())?;
                if letters.contains('f') && !unquoted(&path).starts_with('/') {
                    let base = call.site.value("SUBMIT_DIR")?;
                    let base = base.map(|base| base + "/").unwrap_or_default();
                    path = base + unquoted(&path);
                }
                path_parts(&letters, &path)
            }
        };
        call.site.spend(result.len())?;
        Ok(result)
    }
}

/// Reads the arguments of one call. Each may be a macro's name, and a number may be an expression.
struct Arguments<'a> {
    site: &'a mut dyn CallSite,
}

impl Arguments<'_> {
    fn value_or_itself(&mut self, argument: &str) -> Result<String, Diagnostic> {
        Ok(self.site.value(argument)?.unwrap_or_else(|| argument.to_owned()))
    }

    fn evaluate(&mut self, text: &str) -> Result<Result<Value, SyntaxError>, Diagnostic> {
        let empty = Ad::default();
        let mut context = Context::new(&empty, &empty, self.site.now());
        context.seed = self.site.random();
        let evaluation = text.parse::<Expr>().map(|expr| context.run(Side::My, &expr));
        let steps = evaluation.as_ref().map_or(0, |evaluation| evaluation.cost as usize);
        self.site.spend(steps.saturating_mul(BYTES_PER_STEP))?;
        Ok(evaluation.map(|evaluation| evaluation.value))
    }

    /// The argument's value as an integer, and as a real.
    fn number(&mut self, argument: &str) -> Result<(i64, f64), Diagnostic> {
        let text = self.value_or_itself(argument)?;
        let value = self.evaluate(&text)?.unwrap_or(Value::Error);
        match value.number() {
            Some(real) => Ok((value.integer().unwrap_or(real as i64), real)),
            None => Err(self.site.error(format!("{} does not come to a number", quoted(&text)))),
        }
    }

    fn integer(&mut self, argument: &str) -> Result<i64, Diagnostic> {
        Ok(self.number(argument.trim())?.0)
    }

    /// The items between commas. There is at least one. A macro's name gives those of its value.
    fn list(&mut self, text: &str) -> Result<Vec<String>, Diagnostic> {
        let text = self.value_or_itself(text.trim())?;
        Ok(text.split(',').map(|item| item.trim().to_owned()).collect())
    }

    /// Formats the first of `values` that suits `format`.
    fn format<const N: usize>(&self, format: &str, values: [Arg; N]) -> Result<String, Diagnostic> {
        let too_wide = format.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 3);
        let conversions = format.replace("%%", "").matches('%').count();
        let formatted = |value| {
            let mut out = String::new();
            printf_c_locale(&mut out, format, &mut [value]).ok().map(|_| out)
        };
        let is_valid = !too_wide && conversions == 1 && !format.contains('*');
        is_valid.then(|| values.into_iter().find_map(formatted)).flatten().ok_or_else(|| {
            self.site.error(format!(
                "{} is not a format for this value; give one such as %05d, %.2f or %s",
                quoted(format)
            ))
        })
    }

    fn substring(&mut self, name: &str, bounds: Option<&str>) -> Result<String, Diagnostic> {
        let Some(bounds) = bounds.filter(|_| is_name(name)) else {
            return Err(self
                .site
                .error("write $SUBSTR(NAME, start) or $SUBSTR(NAME, start, length)".into()));
        };
        let text = self.site.value(name)?.unwrap_or_else(|| {
            self.site.note_undefined(name);
            String::new()
        });
        let (start, length) = match bounds.split_once(',') {
            Some((start, length)) => (self.integer(start)?, self.integer(length)?),
            None => (self.integer(bounds)?, i64::MAX),
        };
        let size = text.len() as i64;
        let start = if start < 0 { size + start } else { start }.clamp(0, size);
        let end = if length < 0 { size + length } else { start.saturating_add(length) };
        let boundary = |offset: i64| text.floor_char_boundary(offset.clamp(start, size) as usize);
        Ok(text[boundary(start)..boundary(end)].to_owned())
    }

    fn random_integer(&mut self, body: &str) -> Result<i128, Diagnostic> {
        let numbers = body.splitn(4, ',').map(|number| self.integer(number).map(i128::from));
        let (min, max, step) = match numbers.collect::<Result<Vec<_>, Diagnostic>>()?[..] {
            [min, max] if min <= max => (min, max, 1),
            [min, max, step] if min <= max && step > 0 => (min, max, step),
            _ => {
                return Err(self
                    .site
                    .error("write $RANDOM_INTEGER(lowest, highest[, step])".into()));
            }
        };
        Ok(min + i128::from(self.site.random()) % ((max - min) / step + 1) * step)
    }
}

fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

fn path_parts(letters: &str, path: &str) -> String {
    let has = |letter| letters.contains(letter);
    let path = match (has('u'), has('w')) {
        (true, _) => unquoted(path).replace('\\', "/"),
        (_, true) => unquoted(path).replace('/', "\\"),
        _ => unquoted(path).to_owned(),
    };
    let (directory, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let (stem, extension) = file.split_at(file.rfind('.').unwrap_or(file.len()));
    let levels: Vec<&str> = directory.split_inclusive('/').collect();
    let kept = if has('p') { levels.len() } else { letters.matches('d').count() };
    let mut out = levels[levels.len().saturating_sub(kept)..].concat();
    match (has('n'), has('x')) {
        (true, true) => out += file,
        (true, false) => out += stem,
        (false, true) if has('b') => out += extension.trim_start_matches('.'),
        (false, true) => out += extension,
        (false, false) if !has('p') && !has('d') => out = path.clone(),
        (false, false) if has('b') => out.truncate(out.trim_end_matches('/').len()),
        (false, false) => {}
    }
    match (has('q'), has('a')) {
        (true, true) => format!("'{out}'"),
        (true, false) => format!("\"{out}\""),
        (false, _) => out,
    }
}
