//! The flags that describe files.

use karez_core::{Compression, Context, Error, Escape, FileFormat, Layout, Quote, Result, TextFormat};
use karez_formats::text::{Clash, Fault, show_delimiter};

use crate::Arguments;
use crate::values::{character, java_string};

/// What the command line says, and nothing that it leaves to a default.
#[derive(Clone, Debug, Default)]
pub struct FormatFlags {
    layout: Option<Layout>,
    is_compressed: bool,
    codec: Option<Compression>,
    field: Option<String>,
    record: Option<String>,
    quote: Option<Option<Quote>>,
    escape: Option<Option<Escape>>,
    null_string: Option<String>,
    null_non_string: Option<String>,
    allow_null_lookalikes: bool,
    pub warnings: Vec<String>,
}

fn codec(name: &str) -> Result<Compression> {
    let lower = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let short = match lower.trim_end_matches("codec") {
        "default" => "deflate",
        "zstandard" => "zstd",
        "uncompressed" => "none",
        other => other,
    };
    Compression::ALL.into_iter().find(|codec| codec.name() == short).ok_or_else(|| {
        Error::invalid(format!("the codec {name} is not supported"))
            .with_fix("use gzip, deflate, bzip2, snappy or zstd")
    })
}

impl FormatFlags {
    pub fn output(arguments: &Arguments) -> Result<Self> {
        let layout = arguments.one_of(&["as-textfile", "as-parquetfile", "as-avrodatafile", "as-orcfile"])?.map(
            |flag| match flag {
                "as-parquetfile" => Layout::Parquet,
                "as-avrodatafile" => Layout::Avro,
                "as-orcfile" => Layout::Orc,
                _ => Layout::Text(Box::new(TextFormat::sqoop())),
            },
        );
        let mut flags = Self { layout, ..Self::default() };
        let by_property = arguments.is_on(&["mapreduce.output.fileoutputformat.compress", "mapred.output.compress"])?;
        flags.is_compressed = arguments.has("compress") || by_property;
        let named = arguments
            .property(&["mapreduce.output.fileoutputformat.compress.codec", "mapred.output.compression.codec"]);
        flags.codec =
            arguments.filled("compression-codec")?.or(named.filter(|_| flags.is_compressed)).map(codec).transpose()?;
        flags.allow_null_lookalikes = arguments.is_on(&["karez.allow.null.lookalikes"])?;
        if arguments.has("mysql-delimiters") {
            (flags.field, flags.record) = (Some(",".into()), Some("\n".into()));
            flags.quote = Some(Some(Quote { mark: b'\'', always: false, doubled: false }));
            flags.escape = Some(Some(Escape { mark: b'\\', letters: false }));
        }
        flags.read(arguments, "")?;
        Ok(flags)
    }

    /// The `--input-` flags, which fall back on the others.
    pub fn input(arguments: &Arguments) -> Result<Self> {
        let mut flags = Self::output(arguments)?;
        flags.read(arguments, "input-")?;
        Ok(flags)
    }

    fn read(&mut self, arguments: &Arguments, prefix: &str) -> Result<()> {
        let mut given = |name: &str| -> Result<Option<Option<char>>> {
            let flag = format!("{prefix}{name}");
            let Some(text) = arguments.get(&flag) else { return Ok(None) };
            if text.chars().count() > 1 && !text.starts_with('\\') {
                self.warnings.push(format!("--{flag} takes one character, so only the first of {text:?} is used."));
            }
            character(text).map(Some).at(|| format!("--{flag}"))
        };
        let mark = |character: char| {
            u8::try_from(character)
                .map_err(|_| Error::invalid(format!("{character:?} can't enclose or escape, as it isn't ASCII")))
        };
        let delimiter = |character: Option<char>| character.unwrap_or('\0').to_string();
        self.field = given("fields-terminated-by")?.map(delimiter).or(self.field.take());
        self.record = given("lines-terminated-by")?.map(delimiter).or(self.record.take());
        for (name, always) in [("optionally-enclosed-by", false), ("enclosed-by", true)] {
            if let Some(character) = given(name)? {
                self.quote = Some(character.map(mark).transpose()?.map(|mark| Quote { mark, always, doubled: false }));
            }
        }
        if let Some(character) = given("escaped-by")? {
            self.escape = Some(character.map(mark).transpose()?.map(|mark| Escape { mark, letters: false }));
        }
        let marker = |name: &str| arguments.get(&format!("{prefix}{name}")).map(java_string);
        self.null_string = marker("null-string").or(self.null_string.take());
        self.null_non_string = marker("null-non-string").or(self.null_non_string.take());
        Ok(())
    }

    /// `base`, changed where a flag says so.
    pub fn over(&self, base: FileFormat) -> FileFormat {
        let same_layout = self.layout.as_ref().is_none_or(|layout| layout.name() == base.layout.name());
        let mut layout = self.layout.clone().filter(|_| !same_layout).unwrap_or(base.layout);
        let compression = self.codec.unwrap_or(match layout {
            _ if same_layout && (base.compression != Compression::None || !self.is_compressed) => base.compression,
            Layout::Parquet => Compression::Snappy,
            Layout::Text(_) if self.is_compressed => Compression::Gzip,
            Layout::Text(_) | Layout::Avro if !self.is_compressed => Compression::None,
            _ => Compression::Deflate,
        });
        if let Layout::Text(text) = &mut layout {
            let other = text.non_string_null_marker.take().unwrap_or(text.null_marker.clone());
            text.null_marker = self.null_string.clone().unwrap_or(text.null_marker.clone());
            text.non_string_null_marker =
                Some(self.null_non_string.clone().unwrap_or(other)).filter(|other| *other != text.null_marker);
            text.field_delimiter = self.field.clone().unwrap_or(text.field_delimiter.clone());
            text.record_delimiter = self.record.clone().unwrap_or(text.record_delimiter.clone());
            (text.quote, text.escape) = (self.quote.unwrap_or(text.quote), self.escape.unwrap_or(text.escape));
            text.allow_null_lookalikes |= self.allow_null_lookalikes;
            // A quote that is its own escape is doubled, as in CSV.
            if let (Some(quote), Some(escape)) = (&mut text.quote, text.escape)
                && quote.mark == escape.mark
            {
                (quote.doubled, text.escape) = (true, None);
            }
        }
        FileFormat { layout, compression }
    }

    pub fn for_folder(&self) -> FileFormat {
        self.over(FileFormat::text(TextFormat::sqoop()))
    }

    /// Any flag about delimiters brings Sqoop's comma back.
    pub fn for_hive(&self) -> FileFormat {
        let is_plain = self.field.is_none() && self.record.is_none() && self.quote.is_none() && self.escape.is_none();
        self.over(FileFormat::text(TextFormat {
            field_delimiter: if is_plain { "\x01" } else { "," }.into(),
            ..TextFormat::hive()
        }))
    }

    /// The first way in which the flags ask for other files than `format` describes. Any codec can be read.
    pub fn contradiction(&self, format: &FileFormat) -> Option<String> {
        let asked = self.over(format.clone());
        let (Some(has), Some(asked)) = (format.as_text(), asked.as_text()) else {
            return (asked.layout.name() != format.layout.name())
                .then(|| format!("it is {}, not {}", format.layout.name(), asked.layout.name()));
        };
        let parts = |text: &TextFormat| {
            let mark = |mark: Option<u8>| mark.map(|mark| char::from(mark).to_string()).unwrap_or_default();
            [
                ("field delimiter", text.field_delimiter.clone()),
                ("line delimiter", text.record_delimiter.clone()),
                ("enclosing character", mark(text.quote.map(|quote| quote.mark))),
                ("escape character", mark(text.escape.map(|escape| escape.mark))),
                ("null marker", text.null_marker.clone()),
                (
                    "null marker for other types than strings",
                    text.non_string_null_marker.clone().unwrap_or(text.null_marker.clone()),
                ),
            ]
        };
        let ((what, has), (_, asked)) = parts(has).into_iter().zip(parts(asked)).find(|(has, asked)| has != asked)?;
        Some(format!("its {what} is {}, not {}", show_delimiter(&has), show_delimiter(&asked)))
    }
}

/// Replaces advice that names karez's own options with Sqoop's flags.
pub fn in_sqoop_terms(error: Error) -> Error {
    const OWN_OPTIONS: [(&str, &str); 11] = [
        (Fault::CHARSET_FIX, "save the file as UTF-8"),
        (Fault::TIME_FIX, "write it as 2027-01-31 08:30:00"),
        ("--partition ", "--hive-partition-key and --hive-partition-value for "),
        (", or --partition-by", ", or a query with karez import --partition-by"),
        ("--mode replace, append or merge", "--delete-target-dir, --append or --merge-key"),
        ("--mode replace", "--delete-target-dir (or --hive-overwrite) and without --incremental"),
        ("--cursor-from", "--last-value"),
        ("--exclude-columns", "--columns"),
        ("--key", "--merge-key"),
        ("--unfit-values null", "--query and a CAST"),
        ("name the file's delimiter", "name it with --input-fields-terminated-by"),
    ];
    let fix = match Clash::of(&error) {
        Some(Clash::Delimiter) => {
            r"add --escaped-by '\\', choose another --fields-terminated-by such as '\001', or use --as-parquetfile"
        }
        Some(Clash::LineBreak) => {
            "add --hive-drop-import-delims or --hive-delims-replacement ' ', or keep the value whole with --as-parquetfile"
        }
        Some(Clash::Quote) => r"add --escaped-by '\\', or use --as-parquetfile",
        Some(Clash::NullMarker) => {
            r"add --null-string '\\N' --null-non-string '\\N' (or another marker), use --as-parquetfile, or accept it with -D karez.allow.null.lookalikes=true"
        }
        _ => {
            let translate = |text: String| OWN_OPTIONS.iter().fold(text, |text, (own, sqoop)| text.replace(own, sqoop));
            let message = error.message.replace(": --key: ", ": --merge-key: ");
            return Error { fix: error.fix.map(translate), message, ..error };
        }
    };
    error.with_fix(fix)
}
