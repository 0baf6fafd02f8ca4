# @package _global_
{}
