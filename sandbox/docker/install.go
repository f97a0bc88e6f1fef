package docker

type installation struct{}
