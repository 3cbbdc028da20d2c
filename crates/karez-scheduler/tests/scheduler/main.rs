//! The engine on an injected clock, with a runner that only keeps accounts.

mod rules;
mod world;
mod year;
