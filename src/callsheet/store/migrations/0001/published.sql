create table publications (
    number {int} primary key, flow {text} not null, version {text} not null, base {text}, lenders {text} not null,
    spec {blob} not null, person {text}, created {real} not null
);
