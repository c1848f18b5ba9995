package main

func deviceFigures() []figure { return nil }
