mod data;
mod files;
mod text;
mod values;
