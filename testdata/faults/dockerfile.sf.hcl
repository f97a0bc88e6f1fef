image "built" {
  build { context = "./context" }
}
sandbox "copied" { image = image.built }
