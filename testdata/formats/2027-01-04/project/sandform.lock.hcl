# Written by Sandform. Commit it; sandform init -upgrade moves the pins.
version = 1

image "localhost:5917/tiny:1" {
  digest = "sha256:df2b34453e5df278f8af3239b6cefa12ce8b6a7e462ec4245c0a2357e183fe3b"
}
