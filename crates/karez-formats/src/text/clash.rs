use std::fmt::Display;

use karez_core::Error;

/// Why a value would not read back from a text format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clash {
    Delimiter,
    LineBreak,
    Quote,
    NullMarker,
    Charset,
}

impl Clash {
    const ALL: [Self; 5] = [Self::Delimiter, Self::LineBreak, Self::Quote, Self::NullMarker, Self::Charset];

    /// Recognises an encoder's error, however far it travelled, so that a front end can name its own options.
    pub fn of(error: &Error) -> Option<Self> {
        Self::ALL.into_iter().find(|clash| error.fix.as_deref() == Some(clash.fix()))
    }

    fn fix(self) -> &'static str {
        match self {
            Self::Delimiter => "choose another delimiter, set an escape character, or use a format such as Parquet",
            Self::LineBreak => "use a text format that escapes line breaks, or a format such as Parquet",
            Self::Quote => "set an escape character, or use a format such as Parquet",
            Self::NullMarker => "choose another null marker, or use a format such as Parquet",
            Self::Charset => "write UTF-8",
        }
    }

    pub(super) fn problem(self) -> &'static str {
        match self {
            Self::Delimiter => "holds a delimiter, which would shift the fields after it",
            Self::LineBreak => "holds a line break or the record delimiter, which would split the record",
            Self::Quote => "holds the enclosing character, which would end the field early",
            Self::NullMarker => "is spelled like NULL or like an empty collection, and would read back as that",
            Self::Charset => "is not text",
        }
    }

    pub(super) fn error(self, message: impl Display) -> Error {
        Error::data(message).with_fix(self.fix())
    }
}
