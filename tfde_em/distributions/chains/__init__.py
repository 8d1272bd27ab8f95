"""Trains, rings and CP mixtures, whose parameters are cores."""
