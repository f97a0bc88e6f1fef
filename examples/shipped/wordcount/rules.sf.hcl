project {
  name   = "wordcount"
  locked = true
}

sandbox "default" {
  on_demand = true
  filesystem { read = [path.cwd] }
}
