# Written by Sandform. Commit it; sandform init -upgrade moves the pins.
version = 1

image "localhost:5917/tiny:1" {
  digest = "sha256:da73cfa325a6686a39ffe4ba8dba47a58b2bab2ce3104840bb9c5c9793e71c7e"
}
