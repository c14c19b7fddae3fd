# shellcheck shell=bash
# Completion for baton. To load it: source <(baton completion bash)
_baton() {
  local program=${COMP_WORDS[0]/#\~/$HOME} words=() i word glue=
  # Bash splits --flag=value and HOST:PORT into three words each.
  for ((i = 1; i <= COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if ((i > 1)) && [[ -n $glue || $word == [=:] ]]; then
      words[${#words[@]} - 1]+=$word
    else
      words+=("$word")
    fi
    glue=
    [[ $word != [=:] ]] || glue=yes
  done
  COMPREPLY=()
  while IFS= read -r word; do
    COMPREPLY+=("${word#*=}")
  done < <("$program" __complete "${words[@]}" 2>/dev/null)
}
complete -o default -F _baton baton
