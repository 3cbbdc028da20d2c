//! Carries karez's errors through DataFusion and back, with their kind and fix intact.

use std::fmt::Display;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use karez_core::{Error, ErrorKind};

use crate::syntax::Position;

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// [`Error`] under a local name, so that `?` converts DataFusion's errors too.
#[derive(Debug)]
pub(crate) struct Fault {
    error: Error,
    /// Another plan may still fit.
    pub out_of_memory: bool,
    located: bool,
}

impl Fault {
    pub fn kind(&self) -> ErrorKind {
        self.error.kind
    }

    pub fn with_fix(mut self, fix: impl Display) -> Self {
        self.error = self.error.with_fix(fix);
        self
    }

    /// Names the place in the script, unless a narrower one is named already.
    pub fn near(mut self, position: Position) -> Self {
        if !self.located {
            (self.error, self.located) = (self.error.at(position), true);
        }
        self
    }

    /// For a fault in text that is not the script's, such as a view's.
    pub fn within(self, place: impl Display) -> Self {
        self.error.at(place).into()
    }
}

pub(crate) fn invalid(message: impl Display) -> Fault {
    Error::invalid(message).into()
}

pub(crate) fn unsupported(what: impl Display) -> Fault {
    invalid(format!("{what} is not supported"))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, out_of_memory: false, located: false }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl From<Fault> for DataFusionError {
    fn from(fault: Fault) -> Self {
        Self::External(Box::new(fault.error))
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        Error::from(error).into()
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<DataFusionError> for Fault {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        let kind = match root {
            DataFusionError::External(cause) => match cause.downcast_ref::<Error>() {
                Some(ours) => return ours.clone().into(),
                None => ErrorKind::Data,
            },
            DataFusionError::ResourcesExhausted(_) => {
                let fault = invalid("the query doesn't fit in the memory limit, even with spilling").with_fix(
                    "raise it with --memory-limit or SET karez.memory.limit=4GB; or SET karez.join.merge=true;",
                );
                return Self { out_of_memory: true, ..fault };
            }
            DataFusionError::NotImplemented(what) if what.contains("<subquery>") => {
                return unsupported("a subquery that is tied to its outer query in this way")
                    .with_fix("tie it by equality in its WHERE, or write it as a join");
            }
            DataFusionError::NotImplemented(what) => return unsupported(format!("this query ({what})")),
            DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => ErrorKind::Invalid,
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => ErrorKind::Storage,
            DataFusionError::Internal(_) => ErrorKind::Internal,
            _ => ErrorKind::Data,
        };
        Error::new(kind, root.message()).into()
    }
}
