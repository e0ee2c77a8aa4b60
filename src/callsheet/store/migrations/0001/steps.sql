create table memories (
    id {text} primary key, namespace {text} not null, key {text} not null, version {text} not null,
    untidy {int} not null, run {text}, updated {real} not null, value {blob}
);
create index memories_keys on memories (namespace, key);
create index memories_untidy on memories (id) where untidy = 1;
create table memory_terms (
    term {int} not null, weight {int} not null, version {text} not null, primary key (term, weight, version)
) {clustered};
create index memory_terms_version on memory_terms (version, term, weight);
create table artifacts (
    id {text} primary key, run {text}, task {text}, round {int}, name {text} not null, media_type {text} not null,
    size {int} not null, hash {text}, place {text}, updated {real} not null
);
create index artifacts_hash on artifacts (hash);
create index artifacts_run on artifacts (run, task);
create index artifacts_partial on artifacts (updated) where hash is null;
create table artifact_chunks (
    artifact {text} not null, number {int} not null, body {blob} not null, primary key (artifact, number)
);
create table cached_results (
    key {text} primary key, run {text} not null, expires {real} not null, output {blob} not null
);
create index cached_results_expires on cached_results (expires);
create index cached_results_run on cached_results (run);
