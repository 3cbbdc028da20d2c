//! Every tool and flag that Sqoop has, and what karez does with each. Parsing, help and the manual all read this.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Codegen,
    CreateHiveTable,
    Eval,
    Export,
    Help,
    Import,
    ImportAllTables,
    Job,
    ListDatabases,
    ListTables,
    Merge,
    Version,
}

pub const TOOLS: [(Tool, &str, &str); 12] = [
    (Tool::Codegen, "codegen", "Record a table's columns and text format for merge"),
    (Tool::CreateHiveTable, "create-hive-table", "Create an empty warehouse table shaped like a database table"),
    (Tool::Eval, "eval", "Run one SQL statement and show its result"),
    (Tool::Export, "export", "Load a folder's files into a database table, all or nothing"),
    (Tool::Help, "help", "List the tools, or the flags of one"),
    (Tool::Import, "import", "Copy a table or a query into a folder or a warehouse table"),
    (Tool::ImportAllTables, "import-all-tables", "Copy every table of a database"),
    (Tool::Job, "job", "Save a command, and run it with its last value remembered"),
    (Tool::ListDatabases, "list-databases", "List a server's databases"),
    (Tool::ListTables, "list-tables", "List a database's tables and views"),
    (Tool::Merge, "merge", "Combine two folders, keeping the newer row of each key"),
    (Tool::Version, "version", "Show the version"),
];

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TOOLS.iter().find(|(tool, ..)| tool == self).map_or("", |(_, name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    NoEffect,
    Refused,
}

/// Flags that share a treatment and a description.
pub struct Row {
    /// Divided by spaces. A final `=` marks a flag that takes a value, and `long|short` gives two names.
    pub flags: &'static str,
    pub treatment: Treatment,
    pub text: &'static str,
}

pub struct Group {
    pub title: &'static str,
    pub tools: &'static [Tool],
    pub rows: &'static [Row],
}

#[derive(Clone, Copy)]
pub struct Flag {
    pub name: &'static str,
    pub short: Option<&'static str>,
    pub takes_value: bool,
    pub row: &'static Row,
}

impl Row {
    pub fn each(&'static self) -> impl Iterator<Item = Flag> {
        self.flags.split_whitespace().map(move |word| {
            let names = word.trim_end_matches('=');
            let (name, short) = names.split_once('|').map_or((names, None), |(name, short)| (name, Some(short)));
            Flag { name, short, takes_value: word.ends_with('='), row: self }
        })
    }
}

impl Tool {
    pub fn groups(self) -> impl Iterator<Item = &'static Group> {
        GROUPS.iter().filter(move |group| group.tools.contains(&self))
    }

    pub fn flags(self) -> impl Iterator<Item = Flag> {
        self.groups().flat_map(|group| group.rows).flat_map(Row::each)
    }
}

const fn works(flags: &'static str, text: &'static str) -> Row {
    Row { flags, treatment: Treatment::Honoured, text }
}

const fn ignored(flags: &'static str, text: &'static str) -> Row {
    Row { flags, treatment: Treatment::NoEffect, text }
}

const fn refused(flags: &'static str, text: &'static str) -> Row {
    Row { flags, treatment: Treatment::Refused, text }
}

use Tool::{Codegen, CreateHiveTable, Eval, Export, Import, ImportAllTables, Job, ListDatabases, ListTables, Merge};

#[rustfmt::skip]
pub const GROUPS: &[Group] = &[
    Group { title: "General", tools: &[Codegen, CreateHiveTable, Eval, Export, Import, ImportAllTables, Job, ListDatabases, ListTables, Merge], rows: &[
        works("help", "Shows the tool's flags"),
        works("verbose", "Also logs how the table was read"),
        works("options-file=", "Reads more arguments from a file, one a line"),
        works("D=", "Sets a property, as `-D name=value`"),
        works("fs=", "The file system, which must be `file:///`"),
        ignored("conf= jt= files= libjars= archives= hadoop-home= hadoop-mapred-home= skip-dist-cache mapreduce-job-name= throw-on-error", "There is no Hadoop"),
    ]},
    Group { title: "Connection", tools: &[Codegen, CreateHiveTable, Eval, Export, Import, ImportAllTables, ListDatabases, ListTables], rows: &[
        works("connect=", "A `jdbc:mysql:`, `jdbc:mariadb:`, `jdbc:postgresql:` or `jdbc:sqlite:` URL"),
        works("username=", "The user"),
        works("password= P password-file=", "The password, a prompt for it, or a file that holds it"),
        works("connection-param-file=", "More URL parameters, as Java properties"),
        ignored("driver= connection-manager=", "The URL chooses the driver"),
        ignored("relaxed-isolation metadata-transaction-isolation-level=", "Rows are always read from one snapshot"),
        ignored("temporary-rootdir=", "Files are staged beside their target"),
        refused("password-alias=", "Hadoop's key stores are not read; use --password-file"),
        refused("oracle-escaping-disabled=", "Oracle is not supported"),
    ]},
    Group { title: "Table", tools: &[Codegen, CreateHiveTable, Export, Import], rows: &[
        works("table=", "The database table"),
    ]},
    Group { title: "Columns", tools: &[Export, Import], rows: &[
        works("columns=", "The columns, divided by commas, in the order of the file's fields"),
    ]},
    Group { title: "Query", tools: &[Codegen, Eval, Import], rows: &[
        works("query|e=", "The SQL; for an import it must hold `$CONDITIONS`"),
    ]},
    Group { title: "One import", tools: &[Import], rows: &[
        works("where=", "A condition on the table's rows"),
        works("split-by=", "The column that divides the work; without it, karez chooses one"),
        works("boundary-query=", "Gives the lowest and highest value of the split column to import"),
        works("target-dir=", "The folder to write"),
        works("append", "Adds files to a folder that holds some"),
        works("delete-target-dir", "Replaces the folder's files, once the new ones are whole"),
        works("incremental= check-column= last-value=", "Reads only new (`append`) or changed (`lastmodified`) rows"),
        works("merge-key=", "With `lastmodified`, replaces the rows that have the same key; takes several columns"),
        works("validate", "Compares the count of rows with the table's after the copy"),
        ignored("split-limit=", "Splits are sized by their rows"),
        refused("validator= validation-threshold= validation-failurehandler=", "Java classes are not run; --validate alone compares the counts"),
    ]},
    Group { title: "All tables", tools: &[ImportAllTables], rows: &[
        works("exclude-tables=", "Tables to leave out, divided by commas"),
    ]},
    Group { title: "Files", tools: &[Import, ImportAllTables], rows: &[
        works("warehouse-dir=", "The parent of a folder named after the table"),
        works("num-mappers|m=", "The most connections that read at once"),
        works("as-textfile as-parquetfile as-avrodatafile as-orcfile", "The format; `--as-orcfile` is karez's own"),
        works("compress|z compression-codec=", "gzip, deflate, bzip2, snappy, zstd or none, by name or Hadoop class"),
        ignored("autoreset-to-one-mapper", "A table without a key needs no flag"),
        ignored("direct direct-split-size=", "The bytes are those of an import without --direct, not mysqldump's"),
        ignored("fetch-size= inline-lob-limit=", "Rows are streamed, and large values stay in their records"),
        refused("as-sequencefile as-binaryfile", "A SequenceFile holds a generated Java class; use --as-parquetfile"),
        refused("hbase-table= hbase-row-key= hbase-create-table hbase-bulkload column-family=", "HBase is not supported"),
        refused("accumulo-table= accumulo-column-family= accumulo-row-key= accumulo-visibility= accumulo-create-table accumulo-batch-size= accumulo-max-latency= accumulo-zookeepers= accumulo-instance= accumulo-user= accumulo-password=", "Accumulo is not supported"),
        refused("parquet-configurator-implementation=", "No Apache release has it; remove it"),
    ]},
    Group { title: "Export", tools: &[Export], rows: &[
        works("export-dir=", "A folder, a file, or a pattern in its last part"),
        works("update-key= update-mode=", "Updates the rows with these keys; `allowinsert` also adds the others"),
        ignored("staging-table= clear-staging-table validate", "An export is one transaction that lands every row or none"),
        ignored("num-mappers|m= batch direct", "Rows go through the server's bulk load"),
        refused("call=", "Stored procedures are not called; export to a table, then use sqoop eval"),
    ]},
    Group { title: "Text", tools: &[Codegen, CreateHiveTable, Export, Import, ImportAllTables], rows: &[
        works("fields-terminated-by= lines-terminated-by=", "The delimiters; a comma and a line feed by default"),
        works("enclosed-by= optionally-enclosed-by= escaped-by=", "The enclosing and the escape character; none by default"),
        works("mysql-delimiters", "Commas, the escape `\\` and the optional quote `'`"),
        works("null-string= null-non-string=", "How NULL is written; `null` by default, and `\\N` in a Hive table"),
        works("input-fields-terminated-by= input-lines-terminated-by= input-enclosed-by= input-optionally-enclosed-by= input-escaped-by= input-null-string= input-null-non-string=", "The same, for reading files that karez didn't write"),
        works("map-column-java=", "Sets a column's type, as `a=String,b=Integer`"),
    ]},
    Group { title: "Hive", tools: &[Codegen, CreateHiveTable, Import, ImportAllTables], rows: &[
        works("hive-import", "Loads a table of the warehouse, and creates it if it is missing"),
        works("hive-table= hive-database=", "The table, also as `database.table`; the source's name by default"),
        works("hive-overwrite", "Replaces the table's or the partition's rows"),
        works("create-hive-table", "Fails if the table exists"),
        works("hive-drop-import-delims hive-delims-replacement=", "Removes or replaces line breaks and `\\001` in strings"),
        works("hive-partition-key= hive-partition-value=", "The partition to load; both take lists"),
        works("map-column-hive=", "Sets a column's type in a new table, as `a=DECIMAL(10,2)`"),
        works("external-table-dir=", "Makes an external table in this folder"),
        ignored("hive-home=", "Hive is not run"),
        refused("hs2-url= hs2-user= hs2-password= hs2-keytab=", "HiveServer2 is not supported; remove them to load karez's own catalog"),
    ]},
    Group { title: "HCatalog", tools: &[Codegen, Export, Import, ImportAllTables], rows: &[
        ignored("hcatalog-home=", "HCatalog is not run"),
        refused("hcatalog-table= hcatalog-database= hcatalog-storage-stanza= hcatalog-partition-keys= hcatalog-partition-values= create-hcatalog-table drop-and-create-hcatalog-table hcatalog-external-table", "There is no metastore client; use --hive-import, which takes --as-orcfile and several partition keys, or karez export"),
    ]},
    Group { title: "Generated code", tools: &[Codegen, Export, Import, ImportAllTables, Merge], rows: &[
        works("class-name=", "The name under which `codegen` records columns, and `merge` finds them"),
        ignored("outdir= bindir= package-name= escape-mapping-column-names=", "No Java is generated"),
        ignored("jar-file=", "The class is not run, so edits to it don't apply"),
        refused("delete-compile-dir", "No Apache release has it; remove it"),
    ]},
    Group { title: "Merge", tools: &[Merge], rows: &[
        works("new-data= onto= target-dir=", "The newer folder, the older one, and a new one for the result"),
        works("merge-key=", "The key; takes several columns"),
    ]},
    Group { title: "Jobs", tools: &[Job], rows: &[
        works("create= exec= show= delete= list", "Saves the command after `--`, runs it with any overrides after `--`, shows, deletes or lists"),
        refused("meta-connect= meta-username= meta-password=", "Jobs are kept in the warehouse; remove it"),
    ]},
];

/// The `-D` properties that are honoured. All others have no effect.
#[rustfmt::skip]
pub const PROPERTIES: &[(&str, &str)] = &[
    ("fs.defaultFS fs.default.name", "As `-fs`"),
    ("mapreduce.output.basename", "Replaces `part` in the names of files"),
    ("mapreduce.output.fileoutputformat.compress mapreduce.output.fileoutputformat.compress.codec mapred.output.compress mapred.output.compression.codec", "As `--compress` and `--compression-codec`"),
    ("sqoop.avro.logical_types.decimal.enable sqoop.parquet.logical_types.decimal.enable", "Keeps DECIMAL as a decimal in Avro and Parquet"),
    ("user.timezone", "The zone in which times are spelled and counted"),
    ("karez.native.types", "`true` keeps decimals, dates and times as their own types in Parquet, Avro and new Hive tables"),
    ("karez.allow.null.lookalikes", "`true` writes a value that equals the null marker, although it will read back as NULL"),
];
