//! Macros for values that are stored and sent as text.

/// Stores a type as the text that its `Display` writes and its `FromStr` checks.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use serde_as_text;

/// Gives an enum `word` and `Display`, from the arms of a match.
macro_rules! shown_as_word {
    ($name:ident { $($arms:tt)+ }) => {
        impl $name {
            pub fn word(self) -> &'static str {
                match self { $($arms)+ }
            }
        }
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
}
pub(super) use shown_as_word;

/// Declares an enum whose variants are single words in JSON and in text.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }
        $crate::job::macros::shown_as_word!($name { $(Self::$variant => $word,)+ });
    };
}
pub(super) use words;

/// Like [`words`], for an enum that a record or an event shows, and that a later release may add to.
/// `..` ends the list, and becomes the variant `Newer`.
macro_rules! open_words {
    ($(#[$meta:meta])* $name:ident {
        $($(#[$doc:meta])* $variant:ident = $word:literal,)+ .. $(#[$newer:meta])*
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant,)+
            $(#[$newer])* Newer($crate::job::newer_words::NewerWord),
        }
        $crate::job::macros::shown_as_word!($name {
            $(Self::$variant => $word,)+
            Self::Newer(word) => word.as_str(),
        });
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.word())
            }
        }
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_str($crate::job::newer_words::WordVisitor {
                    words: &[$($word),+],
                    variants: &[$(Self::$variant),+],
                    newer: Self::Newer,
                })
            }
        }
    };
}
pub(super) use open_words;
