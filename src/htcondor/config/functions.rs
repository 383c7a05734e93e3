//! The macro functions: `$ENV()`, `$INT()`, `$Fnx()` and the others.

use fish_printf::{Arg, ToArg, printf_c_locale};

use super::expand::{Expander, Site, outside_parentheses};
use super::macros::is_name;
use super::{Diagnostic, quoted};
use crate::htcondor::classad::limits::BYTES_PER_STEP;
use crate::htcondor::classad::{Ad, Context, Expr, Side, SyntaxError, Value};

#[derive(Clone, Copy)]
pub(super) enum Function<'a> {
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

type Outcome<T = String> = Result<T, Diagnostic>;

impl<'a> Function<'a> {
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

    pub fn call(self, expander: &mut Expander, site: Site, body: &str) -> Outcome {
        let body = expander.string(site, body)?;
        let mut call = Call { expander, site };
        let (first, rest) = match outside_parentheses(&body, b',') {
            Some(comma) => (body[..comma].trim(), Some(&body[comma + 1..])),
            None => (body.trim(), None),
        };
        let format = rest.map(str::trim);
        let result = match self {
            Self::Env => {
                let (name, default) = body.split_once(':').unwrap_or((&body, "UNDEFINED"));
                let value = call.expander.macros.environment.get(name.trim());
                value.map_or(default, String::as_str).to_owned()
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
                    site.error(format!("{} is not an expression: {why}", quoted(&text)))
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
                    site.error(format!("there is no choice {index} among {count}; the first is 0"))
                })?
            }
            Self::RandomChoice => {
                let mut choices = call.list(&body)?;
                choices.swap_remove((call.expander.random(site) % choices.len() as u64) as usize)
            }
            Self::RandomInteger => call.random_integer(&body)?.to_string(),
            Self::Basename => {
                let name = path_parts("nx", &call.value_or_itself(first)?);
                format.and_then(|suffix| name.strip_suffix(suffix)).unwrap_or(&name).to_owned()
            }
            Self::Path(letters) => {
                let letters = letters.to_ascii_lowercase();
                let mut path = call.value_or_itself(body.trim())?;
                if letters.contains('f') && !unquoted(&path).starts_with('/') {
                    let base = call.expander.value(site, "SUBMIT_DIR")?;
                    let base = base.map(|base| base + "/").unwrap_or_default();
                    path = base + unquoted(&path);
                }
                path_parts(&letters, &path)
            }
        };
        call.expander.spend(site, result.len())?;
        Ok(result)
    }
}

struct Call<'a, 'b> {
    expander: &'a mut Expander<'b>,
    site: Site<'a>,
}

impl Call<'_, '_> {
    fn value_or_itself(&mut self, argument: &str) -> Outcome {
        Ok(self.expander.value(self.site, argument)?.unwrap_or_else(|| argument.to_owned()))
    }

    fn evaluate(&mut self, text: &str) -> Outcome<Result<Value, SyntaxError>> {
        let empty = Ad::default();
        let mut context = Context::new(&empty, &empty, self.expander.macros.now);
        context.seed = self.expander.random(self.site);
        let evaluation = text.parse::<Expr>().map(|expr| context.run(Side::My, &expr));
        let steps = evaluation.as_ref().map_or(0, |evaluation| evaluation.cost as usize);
        self.expander.spend(self.site, steps.saturating_mul(BYTES_PER_STEP))?;
        Ok(evaluation.map(|evaluation| evaluation.value))
    }

    /// The argument's value as an integer, and as a real.
    fn number(&mut self, argument: &str) -> Outcome<(i64, f64)> {
        let text = self.value_or_itself(argument)?;
        let value = self.evaluate(&text)?.unwrap_or(Value::Error);
        match value.number() {
            Some(real) => Ok((value.integer().unwrap_or(real as i64), real)),
            None => Err(self.site.error(format!("{} does not come to a number", quoted(&text)))),
        }
    }

    fn integer(&mut self, argument: &str) -> Outcome<i64> {
        Ok(self.number(argument.trim())?.0)
    }

    /// The items between commas. There is at least one; a single name stands for its value's.
    fn list(&mut self, text: &str) -> Outcome<Vec<String>> {
        let text = self.value_or_itself(text.trim())?;
        Ok(text.split(',').map(|item| item.trim().to_owned()).collect())
    }

    /// Formats the first of `values` that suits `format`.
    fn format<const N: usize>(&self, format: &str, values: [Arg; N]) -> Outcome {
        let too_wide = format.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 3);
        let conversions = format.replace("%%", "").matches('%').count();
        let formatted = |value| {
            let mut out = String::new();
            printf_c_locale(&mut out, format, &mut [value]).ok().map(|_| out)
        };
        let sound = !too_wide && conversions == 1 && !format.contains('*');
        sound.then(|| values.into_iter().find_map(formatted)).flatten().ok_or_else(|| {
            self.site.error(format!(
                "{} is not a format for this value; give one such as %05d, %.2f or %s",
                quoted(format)
            ))
        })
    }

    fn substring(&mut self, name: &str, bounds: Option<&str>) -> Outcome {
        let Some(bounds) = bounds.filter(|_| is_name(name)) else {
            return Err(self
                .site
                .error("write $SUBSTR(NAME, start) or $SUBSTR(NAME, start, length)"));
        };
        let text = self.expander.value(self.site, name)?.unwrap_or_else(|| {
            self.expander.note_undefined(self.site, name);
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

    fn random_integer(&mut self, body: &str) -> Outcome<i128> {
        let numbers = body.splitn(4, ',').map(|number| self.integer(number).map(i128::from));
        let (min, max, step) = match numbers.collect::<Outcome<Vec<_>>>()?[..] {
            [min, max] if min <= max => (min, max, 1),
            [min, max, step] if min <= max && step > 0 => (min, max, step),
            _ => return Err(self.site.error("write $RANDOM_INTEGER(lowest, highest[, step])")),
        };
        Ok(min + i128::from(self.expander.random(self.site)) % ((max - min) / step + 1) * step)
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
