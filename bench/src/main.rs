fn main() {
    let _ = rocksdb::DB::open_default("/tmp/rx/db").unwrap();
}
